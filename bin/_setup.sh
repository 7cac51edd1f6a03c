# shellcheck shell=bash
# What quickstart and test share: getting Debian packages, and making the virtual environment.

CHECKOUT=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
VENV=${VENV:-$CHECKOUT/.venv}
PATH=$PATH:/usr/sbin:/sbin
# For pytest: one more than there are cores, since tests often wait for a server.
# shellcheck disable=SC2034
WORKERS=$(($(nproc) < 4 ? $(nproc) + 1 : 4))

say() { printf '\n== %s\n' "$*"; }
die() { printf '%s: %s\n' "$(basename "$0")" "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }
has_apt() { has apt-get && has dpkg; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

missing_packages() {
    local package
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || echo "$package"
    done
}

# unpack_packages FOLDER PACKAGE...: with what they need. It takes no root and changes no system file.
unpack_packages() (
    folder=$1; shift
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p "$scratch/lists/partial" "$scratch/archives/partial" "$folder"
    apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch"
         -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    # Hooks of the system's may fail without root, after the lists have been fetched.
    "${apt[@]}" update 2>"$scratch/log" || true
    "${apt[@]}" install --download-only --reinstall --no-install-recommends -y "$@" ||
        { cat "$scratch/log" >&2; die "cannot download $*"; }
    for archive in "$scratch"/archives/*.deb; do dpkg -x "$archive" "$folder"; done
)

enabled_services() {
    find /etc/systemd/system/*.wants /etc/rc?.d -type l ! -name 'K*' 2>/dev/null | sort || true
}

# install_packages PACKAGE...: into the system, with no service started or left enabled.
install_packages() (
    [ "$(id -u)" = 0 ] || has sudo || die "have root install these packages: $*"
    policy=/usr/sbin/policy-rc.d
    before=$(enabled_services)
    # shellcheck disable=SC2317  # run by the trap
    tidy_up() {
        as_root rm -f "$policy"
        [ ! -e "$policy.kept" ] || as_root mv "$policy.kept" "$policy"
        comm -13 <(echo "$before") <(enabled_services) | while read -r link; do
            case $link in
                /etc/rc*) as_root update-rc.d "${link##*/S[0-9][0-9]}" disable >/dev/null 2>&1 || true ;;
                *) as_root rm -f "$link" ;;
            esac
        done
    }
    [ ! -e "$policy" ] || [ -e "$policy.kept" ] || as_root mv "$policy" "$policy.kept"
    trap tidy_up EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null
    as_root chmod 755 "$policy"
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends -y "$@" >/dev/null
)

find_python() {
    local python
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python3.10 python3.9}; do
        "$python" -c 'import sys, sqlite3, venv; sys.exit(sys.version_info < (3, 9))' 2>/dev/null &&
            echo "$python" && return
    done
    return 1
}

make_venv() {
    local python
    if ! python=$(find_python); then
        has_apt || die "install Python 3.9 or later (the package python3), and run this again"
        say "Installing the system package python3"
        install_packages python3
        python=$(find_python) || die "this system's Python is older than 3.9; set PYTHON to a newer one"
    fi
    say "Making a virtual environment in $VENV"
    if "$python" -c 'import ensurepip' 2>/dev/null; then
        "$python" -m venv "$VENV"
    elif has_apt; then
        say "Unpacking the package python3-pip-whl into it"
        "$python" -m venv --without-pip "$VENV"
        unpack_packages "$VENV/pip" python3-pip-whl
        PYTHONPATH=$(echo "$VENV"/pip/usr/share/python-wheels/pip-*.whl) \
            "$VENV/bin/python" -m pip install --quiet --ignore-installed pip
        rm -r "$VENV/pip"
    else
        die "install the venv module of $python, and run this again"
    fi
}

# install_gisfarm EXTRA: this checkout, into the virtual environment, unless it is there already.
install_gisfarm() {
    local stamp=$VENV/installed-$1 pip=("$VENV/bin/python" -m pip --disable-pip-version-check --quiet)
    "${pip[@]}" --version >/dev/null 2>&1 || make_venv
    if ! cmp -s "$CHECKOUT/setup.cfg" "$stamp"; then
        say "Installing gisfarm[$1] and its libraries from PyPI into $VENV"
        "${pip[@]}" install 'pip>=22'
        # Recent releases of pip pass on a note that setuptools makes of any editable install.
        PYTHONWARNINGS='ignore:Editable installation' "${pip[@]}" install --editable "${CHECKOUT}[$1]"
        cp "$CHECKOUT/setup.cfg" "$stamp"
    fi
    "$VENV/bin/python" -m compileall -qq "$CHECKOUT/gisfarm" || true
}

# run_pytest ARGUMENT...: live servers can miss a deadline on a crowded machine. So in CI, up to
# five tests that failed are run again, alone, and must pass then. The first failure stays in the log.
run_pytest() {
    local cache=$VENV/pytest-cache status=0
    local pytest=("$VENV/bin/python" -m pytest --quiet -o "cache_dir=$cache")
    "${pytest[@]}" --cache-clear "$@" || status=$?
    [ "$status" = 1 ] && [ -n "${CI:-}" ] || return "$status"
    [ "$(grep -c ': true' "$cache/v/cache/lastfailed")" -le 5 ] || return "$status"
    say "Running the tests that failed again, alone"
    "${pytest[@]}" "$@" --numprocesses 0 --dist no --last-failed
}
