-- The action of `stats.py`.

local base = require('redis.base')
local counters = require('redis.counters')

local key = base.key
local actions = {}

local PROJECTS_AT_ONCE = 100

-- Adds one project's tally to the counts, or those of many. Returns whether there may be more.
function actions.settle(request)
  local projects = request.project and {request.project}
    or redis.call('SRANDMEMBER', key('stats', 'unsettled'), PROJECTS_AT_ONCE)
  counters.settle(projects)
  return #projects == PROJECTS_AT_ONCE
end

return actions
