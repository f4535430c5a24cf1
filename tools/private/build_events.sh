# Bazel's build event file says what the latest test run did, and also holds the user's whole environment. So it goes
# into a private folder of the output base, which no link in the workspace leads to. A .bazelrc cannot name that folder:
# it imports the lines below through the link bazel-out, and until that link exists no events are written.

# write_events_bazelrc OUTPUT_BASE
write_events_bazelrc() {
  local folder=$1/devtest
  mkdir -p "$folder" && chmod 700 "$folder" || return
  {
    printf 'test --build_event_json_file=%s --nobuild_event_json_file_path_conversion\n' \
      "\"$(sed 's/["\]/\\&/g' <<<"$folder/test-events.json")\""
    # These commands inherit the options of `test`, and would overwrite the file.
    printf '%s --build_event_json_file=\n' cquery fetch vendor
  } >"$folder/events.$$" && mv "$folder/events.$$" "$folder/events.bazelrc"
}

# prepare_first_run ARGUMENT...: for tools/bazel, so that even a workspace's first test run has its events.
prepare_first_run() {
  local startup=() workspace=$PWD base
  while (($#)) && [[ $1 != test && $1 != coverage ]]; do
    # Any other command, unless it is the value of a startup option.
    [[ $1 == -* || ${startup[*]: -1} =~ ^--[a-z_]+$ ]] || return 0
    startup+=("$1")
    shift
  done
  (($#)) || return 0
  until [[ -f $workspace/MODULE.bazel || -f $workspace/WORKSPACE || -f $workspace/WORKSPACE.bazel ]]; do
    [[ -n $workspace ]] || return 0
    workspace=${workspace%/*}
  done
  [[ -f $workspace/bazel-out/../../../devtest/events.bazelrc ]] && return
  base=$("${bazel[@]}" "${startup[@]}" info output_base 2>/dev/null) && [[ -d $base ]] || return 0
  write_events_bazelrc "$base"
  # Bazel points the link at the real folder when the build starts.
  if [[ -w $workspace && ! -e $workspace/bazel-out ]]; then
    mkdir -p "$base/execroot/_main/bazel-out"
    ln -sfn "$base/execroot/_main/bazel-out" "$workspace/bazel-out"
  fi
}
