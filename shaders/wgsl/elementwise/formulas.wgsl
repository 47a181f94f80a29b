// Several expressions over the same floats, as one list of steps in specialisation constants.

#arguments
#import elementwise/steps

const MOST_FORMULA_STEPS = 96u;
const MOST_NUMBERS = 24u;
const MOST_RESULTS = 24u;

override SOURCES: u32;
override STEP_COUNT: u32;
override STEPS: array<u32, 96>;
override NUMBERS: array<u32, 24>;
// The place of each among the values.
override RESULTS: array<u32, 24>;

override VALUES = SOURCES + STEP_COUNT;

var<private> values: array<vec4u, VALUES>;
var<private> numbers: array<u32, 24>;
var<private> result_places: array<u32, 24>;

fn constant_word(at: u32) -> u32 { return numbers[at]; }

fn set_source(at: u32, value: f32) { values[at] = vec4u(bitcast<u32>(value)); }

fn evaluate_formulas() {
    numbers = NUMBERS;
    result_places = RESULTS;
    var steps = STEPS;
    for (var i = 0u; i < STEP_COUNT; i++) { values[SOURCES + i] = take_step(steps[i]).xxxx; }
}

fn formula_result(at: u32) -> f32 { return bitcast<f32>(values[result_places[at]].x); }
