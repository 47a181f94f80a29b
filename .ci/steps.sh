# shellcheck shell=bash
# Sourced by both tiers, from the repository's root: what their steps share, and the loop over them.
source tools/prepare.sh

installed=$PWD/target/ci
conda=$installed/vulkan
python=$installed/python
shared=../shared
export vkseq=target/debug/vkseq
# With CI set, a test that cannot find spirv-val fails and does not skip.
export CI=1 SPIRV_VAL=$conda/bin/spirv-val
# Nothing is built twice here, so there is nothing to gain from incremental builds.
export CARGO_INCREMENTAL=0

install() {
    install_packages libvulkan1 mesa-vulkan-drivers vulkan-validationlayers
    [[ -d $conda ]] || micromamba create -y -q -p "$conda" -c conda-forge \
        mesa-lavapipe vulkan-validation-layers libvulkan-loader spirv-tools
    [[ -d $python ]] || python3 -m venv "$python"
    "$python/bin/pip" install -q --disable-pip-version-check -r .ci/requirements.txt
}

# Debian's lavapipe is what a newcomer without a GPU gets.
on_debian() {
    VK_DRIVER_FILES=$(echo /usr/share/vulkan/icd.d/lvp_icd*.json) "$@"
}

# conda-forge's has cooperative matrices, and layers that see what shaders read and write.
on_conda() {
    VK_DRIVER_FILES=$(echo "$conda"/share/vulkan/icd.d/lvp_icd*.json) \
    VK_LAYER_PATH=$conda/share/vulkan/explicit_layer.d LD_LIBRARY_PATH=$conda/lib "$@"
}

left_out=()

# Whether the outside data is there. The step that asks is otherwise reported as left out.
has_shared() {
    [[ -d $shared ]] && return
    echo "Left out: $step needs the cases and data of $shared, which is not here."
    left_out+=("$step")
    return 1
}

# Compiling shaders takes most of the time, on one core, so two commands run side by side.
side_by_side() {
    $1 &
    $2
    wait $!
}

operation_cases() {
    $vkseq check --validate $shared/cases $shared/faults/cases $shared/layers $shared/cells $shared/mixers
    $vkseq check --validate --no-fusion $shared/cells
    $vkseq check --validate --precision f16 $shared/mixers/half_*
}

model_cases() {
    $vkseq check --validate $shared/onnx $shared/more-onnx $shared/wrong/cases $shared/gradients
    $vkseq check --validate --no-fusion $shared/wrong/cases $shared/gradients
    local case report
    for case in "$shared"/wrong/right-or-refused/*.safetensors; do
        report=$($vkseq check --validate "$case" 2>&1) || grep -E 'node .* \(\w+\): .*\bf64\b' <<<"$report" || {
            echo "$report" >&2
            return 1
        }
    done
}

# $1 chooses the driver.
cases_on() {
    has_shared || return 0
    cargo test --workspace --locked --no-run
    side_by_side "$1 operation_cases" "$1 model_cases"
}

run_steps() {
    install
    for step; do
        printf '\n== %s, at %d s\n' "$step" $SECONDS
        "$step"
    done
    printf '\n== passed in %d s%s\n' $SECONDS "${left_out[*]:+, without ${left_out[*]}}"
}
