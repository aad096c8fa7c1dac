-- Takes, renews or ends the lead among ingest processes. Returns 1 unless another has it.

local key, time = KEYS[1], now()
local process, lifetime, plan, started = unpack(ARGV)
local leader, heldUntil, leaderPlan, leaderStarted = unpack(call('HMGET', key, 'leader', 'until', 'plan', 'started'))
local supersedes = leader and plan ~= leaderPlan and tonumber(started) > tonumber(leaderStarted)
if leader and leader ~= process and tonumber(heldUntil) > time and not supersedes then return 0 end
ignoreMemoryLimit(key)
call('HSET', key, 'leader', process, 'until', time + lifetime, 'plan', plan, 'started', started)
return 1
