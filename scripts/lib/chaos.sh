# shellcheck shell=bash
# scripts/demo --chaos: trains in an elastic job, and kills its workers.

chaos_workers=4
chaos_planned_kills=8
chaos_least_kills=5
chaos_least_accuracy=83

# kill_worker RANK: fails if that rank has no process just now.
kill_worker() {
  local pid
  pid=$(cat "$chaos_folder/$1.pid" 2>/dev/null) && rm "$chaos_folder/$1.pid" && kill -KILL "$pid" 2>/dev/null &&
    say "Killed rank $1 (pid $pid)"
}

# Copies the job's output from its input, and kills a worker each time that another tenth of the steps is done.
# Sets kills, kills_of_rank_0 and accuracy.
follow_and_kill() {
  local line rank turn_of_rank_0=$((RANDOM % chaos_least_kills))
  while IFS= read -r line; do
    printf '%s\n' "$line"
    if [[ $line =~ \]\ test\ accuracy\ ([0-9.]+)% ]]; then accuracy=${BASH_REMATCH[1]}; fi
    [[ $line =~ \ step\ ([0-9]+)/([0-9]+) ]] || continue
    local tenths=$((BASH_REMATCH[1] * 10 / BASH_REMATCH[2]))
    # Near the end, a kill might find the training over, and would prove nothing.
    ((kills < tenths && tenths <= chaos_planned_kills)) || continue
    rank=$((kills == turn_of_rank_0 ? 0 : RANDOM % chaos_workers))
    sleep "0.0$((RANDOM % 5))$((RANDOM % 10))"
    kill_worker "$rank" || continue
    kills=$((kills + 1))
    kills_of_rank_0=$((kills_of_rank_0 + (rank == 0)))
  done
}

# train_in_chaos PROGRAMS [OPTION...]: the options go to parameter_server.
train_in_chaos() {
  local programs=$1 default kills=0 kills_of_rank_0=0 accuracy=0 status=0 started=$SECONDS
  shift
  chaos_folder=$(mktemp -d)
  chaos_launcher=
  trap '[[ -z $chaos_launcher ]] || { kill "$chaos_launcher" && wait; }; rm -r "$chaos_folder"' EXIT

  local launch=(run -n "$chaos_workers" --elastic --max-restarts "$chaos_planned_kills") options=("$@")
  for default in --servers=2 --epochs=8 "--checkpoint=$chaos_folder/model.bin" --checkpoint-every=50; do
    [[ " $* " == *" ${default%%=*}"[\ =]* ]] || options+=("$default")
  done
  say "rollcall ${launch[*]} -- parameter_server ${options[*]}"

  # Each worker notes its process id before it becomes parameter_server, so no other process can be hit.
  # shellcheck disable=SC2016
  local note_pid='echo $$ >"$0/$ROLLCALL_RANK.pid" && exec "$@"'
  mkfifo "$chaos_folder/output"
  "$programs/rollcall" "${launch[@]}" -- sh -c "$note_pid" "$chaos_folder" "$programs/parameter_server" \
    "${options[@]}" >"$chaos_folder/output" &
  chaos_launcher=$!
  follow_and_kill <"$chaos_folder/output"
  wait "$chaos_launcher" || status=$?
  chaos_launcher=

  ((status == 0)) || die "the job failed with status $status, after $kills kills"
  say "$accuracy% after $kills kills, $kills_of_rank_0 of them of rank 0, in $((SECONDS - started)) s"
  ((kills >= chaos_least_kills && kills_of_rank_0 > 0)) ||
    die "the training was too short for $chaos_least_kills kills; give it more --epochs"
  ((${accuracy%.*} >= chaos_least_accuracy)) || die "the accuracy is below $chaos_least_accuracy%"
}
