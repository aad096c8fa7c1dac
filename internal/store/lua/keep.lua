-- Ends an entry's trial. KEYS: the state, the entry and the two lists of absent.lua.

local stateKey, key = KEYS[1], KEYS[2]
local timeline, view, mostKept, renewAt, ttl = unpack(ARGV)

local h = readHeader(key, readEpoch(stateKey, timeline, view))
if not h or h.renewAt ~= ON_TRIAL then return 0 end
call('ZREM', trialList, key) -- which a full Redis allows, and so all the rest
h.renewAt, h.edited = renewAt, true
writeHeader(key, h)
if ttl == '0' then call('PERSIST', key) else call('PEXPIRE', key, ttl) end
if call('ZCARD', key) <= 2 then enlist(keptList, key, mostKept, tonumber(ttl)) end
return 1
