-- Names a snapshot that is ready. One that had the name is deleted in the same step.

function actions.take_over_name(request)
  local snapshot, refusal = load_owned('snapshot', request)
  if refusal or snapshot.name then
    return refusal or snapshot
  end
  local previous = find_snapshot(request.project, request.name)
  if previous then
    forget_snapshot(previous)
  end
  snapshot.name = request.name
  save_snapshot(snapshot)
  redis.call('HSET', key('project', request.project, 'snapshot-names'), request.name, snapshot.id)
  return snapshot
end
