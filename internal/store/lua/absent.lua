-- Bounds the entries of keys that have no rows, which anyone can ask for without end. Shared by the scripts that follow it.
--
-- Such an entry starts on trial, and is kept once it is read again. Each view has a list of either kind
-- on each shard, by age, and the oldest entry makes room for a new one. So a crawler displaces only trials.

local trialList, keptList = KEYS[3], KEYS[4]

local function enlist(list, key, most, ttl)
  local members = math.min(call('ZCARD', key), 2) -- a header, and at most the row of a query's empty totals
  call('ZREM', list, key)
  for _ = tonumber(most), call('ZCARD', list) do
    local oldest = call('ZPOPMIN', list)[1]
    local itsMembers = redis.pcall('ZCARD', oldest)
    if type(itsMembers) == 'number' and itsMembers <= members then call('UNLINK', oldest) end -- unless it has got rows
  end
  call('ZADD', list, now(), key)
  if ttl == 0 then
    call('PERSIST', list)
  elseif call('PTTL', list) < ttl then
    call('PEXPIRE', list, ttl)
  end
end

