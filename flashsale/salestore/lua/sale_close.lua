-- Removes a sale that has had no request for ARGV[1] milliseconds, unless requests wait in its queue.

local usedAt, queued, done = unpack(call('HMGET', sale, 'used_at', 'queued', 'done'))
if (tonumber(queued) or 0) > (tonumber(done) or 0) then return 'waiting' end
if now() - (tonumber(usedAt) or 0) < tonumber(ARGV[1]) then return 'open' end
call('UNLINK', sale)
return 'closed'
