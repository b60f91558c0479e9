#!/usr/bin/env bash
# Sourced by environment.sh: read the cluster's own settings from $site_file, and stop at a line of it that fails.
# `set -e` would also stop inside `module`, conda and /etc/profile, where failing commands are normal.
site_file=${site_file:?}

stop_if_a_site_line_failed() {
    local status=$1 file=$2 line=$3 command=$4 last_command=$5
    local sourcing='^(source|\.) ' condition='^(\[\[?|test|command -v|type|which|grep) '
    # A file whose last line is like `[ -f FILE ] && source FILE` returns 1 although nothing went wrong.
    if [[ $command =~ $sourcing && $status == 1 && $last_command =~ $condition ]]; then
        set +o errexit
        return
    fi
    if [[ $file == "$site_file" ]]; then
        echo "Error: line $line of $site_file failed with status $status: $(sed -n "${line}p" "$site_file")" >&2
    elif [[ $file == "${BASH_SOURCE[0]}" ]]; then
        echo "Error: $site_file ended with status $status." >&2
    else
        return 0
    fi
    exit 1
}

# A sourced file sees the job's arguments, and conda's bin/activate would take them for the name of an environment.
job_arguments=("$@") this_command='' previous_command=''
set --
set -o functrace
trap '[[ $BASH_COMMAND == return ]] || previous_command=$this_command this_command=$BASH_COMMAND' DEBUG
trap 'stop_if_a_site_line_failed $? "${BASH_SOURCE[0]}" $LINENO "$BASH_COMMAND" "$previous_command"' ERR
# shellcheck source=/dev/null
source "$site_file"
trap - DEBUG ERR
# The site file's own `set -euo pipefail` would end the job script before it can requeue.
set +o functrace +o errtrace +o errexit +o nounset +o pipefail
set -- "${job_arguments[@]}"
