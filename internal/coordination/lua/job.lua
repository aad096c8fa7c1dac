-- Takes, renews or ends the lock on a job, and notes its progress.
-- ARGV: the holder, for how long (0 ends it), then field and value pairs. Returns the job's fields, or nil if another holds it.

local key, holder, time = KEYS[1], ARGV[1], now()
local lock = call('HMGET', key, 'holder', 'until')
if lock[1] and lock[1] ~= holder and tonumber(lock[2]) > time then return false end
ignoreMemoryLimit(key)
call('HSET', key, 'holder', holder, 'until', time + ARGV[2], unpack(ARGV, 3))
return call('HMGET', key, 'progress', 'finished_at')
