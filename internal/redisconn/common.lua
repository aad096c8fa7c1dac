-- Every script begins with this.

local call = redis.call

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Redis holds only a script's first write against maxmemory, so each script chooses that write.
-- This one changes nothing, and lets the rest go on in a full Redis.
local function ignoreMemoryLimit(key, remove) redis.pcall(remove or 'HDEL', key, '') end

-- Fails on a Redis before 6.2, which lacks this command among others that Freshet needs.
-- Asking for the version would take a wider ACL.
local function requireVersion(hashKey) call('HRANDFIELD', hashKey) end

