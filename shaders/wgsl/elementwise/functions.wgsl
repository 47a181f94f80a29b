// The functions of an expression's steps. Floats have all, and integers those up to SELECT.

const ADD = 0u;
const SUBTRACT = 1u;
const MULTIPLY = 2u;
const DIVIDE = 3u;
// With the sign of the dividend, and with that of the divisor.
const REMAINDER = 4u;
const MODULO = 5u;
const POWER = 6u;
const MINIMUM_OF = 7u;
const MAXIMUM_OF = 8u;
const EQUAL = 9u;
const LESS = 10u;
const LESS_OR_EQUAL = 11u;
const NEGATE = 12u;
const SIGN_OF = 13u;
const IS_NOT_ZERO = 14u;
// To the other of float and integer.
const CONVERT = 15u;
// The first operand is a truth.
const SELECT = 16u;
const COSINE = 17u;
const ARC_TANGENT = 18u;
const ERROR_FUNCTION = 19u;
const FLOOR = 20u;
const CEILING = 21u;
const ROUND = 22u;
const IS_NAN = 23u;
const IS_INFINITE = 24u;
const ROUND_TO_F16 = 25u;
const ROUND_TO_BF16 = 26u;
const ANGLE = 27u;
// Of a positive number, and to within 2 ulp.
const INVERSE_ROOT = 28u;
// Of integers alone: to the type whose number is the second operand.
const WRAP = 29u;
