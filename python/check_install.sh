#!/usr/bin/env bash
# Installs the last commit in each supported way, and trains the demo with each result, outside the checkout.
#
#     python/check_install.sh [ARGUMENTS FOR `siamlda train demo`]
#
# PYTHON names the interpreter, and CHECKS a subset of "wheel pip cargo". The three builds share CARGO_TARGET_DIR.
# pip fetches maturin and NumPy from its usual index.
set -euo pipefail

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
commit=$(git -C "$repository" rev-parse HEAD)
python=$(command -v "${PYTHON:-python3}")
largest_wheel=25000000
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "${CARGO_TARGET_DIR:=$work/target}"
CARGO_TARGET_DIR=$(cd "$CARGO_TARGET_DIR" && pwd)
export CARGO_TARGET_DIR
unset PYTHONPATH

install_wheel() {
    "$python" -m venv .
    git clone --quiet "$repository" source
    git -C source checkout --quiet "$commit"
    bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
    rm -rf source
    local size
    size=$(cat dist/*.whl | wc -c)
    echo "$(ls dist): $size bytes"
    if ((size >= largest_wheel)); then
        echo "error: the wheel must be under $largest_wheel bytes" >&2
        return 1
    fi
    bin/pip install --quiet dist/*.whl
}

install_pip() {
    "$python" -m venv .
    bin/pip install --quiet "git+file://$repository@$commit"
}

install_cargo() {
    # Cargo does not look at the dates of git sources, so it would reuse another commit's build of our crates.
    cargo clean --quiet --release --manifest-path "$repository/Cargo.toml" --package=siamlda{,-cli,-kernels,-linalg}
    cargo install --quiet --locked --root . --git "file://$repository" --rev "$commit" siamlda-cli
}

for check in ${CHECKS:-wheel pip cargo}; do
    echo "== $check"
    mkdir "$work/$check"
    cd "$work/$check"
    "install_$check"
    bin/siamlda train demo --out run "$@"
    bin/siamlda info run >/dev/null
    if [[ -e bin/python ]]; then
        # This environment has NumPy and nothing else.
        bin/python -c 'import siamlda; print("estimator accuracy", siamlda.SiameseLDA.load("run").score("demo"))'
    fi
done
echo "installed and trained: ${CHECKS:-wheel pip cargo}"
