-- Notes how many MySQL connections one process needs beside those for loads, and whether it loads.
-- Returns the sums over all processes that are alive.

local key = KEYS[1]
local process, connections, loads = ARGV[1], ARGV[2], ARGV[3]
local SILENT = 2000
local time = now()
ignoreMemoryLimit(key)
call('HSET', key, process, string.format('%d %d %d', connections, loads, time))
call('PEXPIRE', key, SILENT)

local allConnections, loaders = 0, 0
local fields = call('HGETALL', key)
for i = 1, #fields, 2 do
  local itsConnections, itLoads, seenAt = string.match(fields[i + 1], '^(%d+) (%d) (%d+)$')
  if not seenAt or time - seenAt > SILENT then
    call('HDEL', key, fields[i])
  else
    allConnections = allConnections + itsConnections
    loaders = loaders + itLoads
  end
end
return { allConnections, loaders }
