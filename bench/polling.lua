-- Stores ended operations through the store's own steps, without the sandboxes that they would belong to.
function actions.fill(request)
  for number = request.first, request.first + request.count - 1 do
    local sandbox = {id = string.format('sb%020d', number), project = request.project, host = 'host-' .. number % 4}
    local operation = begin_operation(sandbox, string.format('op%020d', number), 'sandbox.create')
    enter_phase(operation, 'starting')
    finish_operation(operation, 'succeeded')
    redis.call('DEL', key('operation-log', operation.id))  -- as it would be after an hour
  end
end
