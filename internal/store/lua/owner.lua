-- Replaces the claim on the name, unless it has changed since it was read. Returns the beat after that, or 0.

local key = KEYS[1]
local expected, claim, gtids = unpack(ARGV)
if (call('HGET', key, 'claim') or '') ~= expected then return 0 end
ignoreMemoryLimit(key)
call('HSET', key, 'claim', claim, 'gtids', gtids)
return call('HINCRBY', key, 'beat', 1)
