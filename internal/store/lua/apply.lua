-- Applies a frame to a shard.
-- KEYS: the state, then each changed entry, and on a Cluster one that is only there to be absent.
-- ARGV: the eleven below, then for each entry its view, a count, and that many (at, before, after).
-- Returns the outcome, the state's offset, then a number and a fate for each entry that was lost.

local stateKey = KEYS[1]
local expected, offset, refuseGap, seed, timeline, from, to, gtids, freshAt, views, resets = unpack(ARGV, 1, 11)
local FORCE = '!'

local state = redis.pcall('HMGET', stateKey, 'timeline', 'cursor', 'offset', 'fresh_at', 'views', 'held_until', 'quiet_until')
local cursor, covered = tonumber(state[2]), state[5]
local exists = state[1] and cursor and tonumber(state[3]) and tonumber(state[4]) and covered
if exists and state[6] and tonumber(state[6]) > now() then return { 'held' } end
if exists and expected ~= '' and state[3] ~= expected then return { 'moved', tonumber(state[3]) } end

ignoreMemoryLimit(stateKey)
local outcome = 'applied'
if not exists or state[1] ~= timeline or tonumber(from) > cursor then
  if exists and state[1] == timeline and refuseGap == '1' then return { 'moved', -1 } end
  call('DEL', stateKey)
  outcome, cursor, covered = 'reset', tonumber(to), ''
elseif tonumber(state[4]) > tonumber(freshAt) then
  freshAt = state[4]
end
if tonumber(to) < cursor then
  call('HSET', stateKey, 'offset', offset, 'fresh_at', freshAt)
  return { outcome, tonumber(offset) }
end

-- Redis does not undo a script that fails halfway. Without its timeline, the state counts as absent.
call('HDEL', stateKey, 'timeline')

if covered ~= views or resets ~= '' then
  local epoch, kept = newEpoch(seed), {}
  for view in string.gmatch(covered, '%S+') do kept[view] = true end
  for view in string.gmatch(resets, '%S+') do kept[view] = false end
  for view in string.gmatch(views, '%S+') do
    if not kept[view] then call('HSET', stateKey, 'e:' .. view, epoch) end
    kept[view] = nil
  end
  for view in pairs(kept) do call('HDEL', stateKey, 'e:' .. view) end
end

-- Returns what became of the entry, if it did not simply follow its changes.
local function applyChanges(key, epoch, first, last)
  local h, fate = readHeader(key, epoch), nil
  if not h then return nil end
  if h.kind == 'E' and h.ver > cursor and h.ver > h.hi then -- a Cluster brought it back from a node that was ahead
    call('UNLINK', key)
    return 'dropped'
  end
  for i = first, last, 3 do
    local at = tonumber(ARGV[i])
    if at > cursor and ARGV[i + 1] == FORCE then
      call('UNLINK', key)
      return 'dropped'
    elseif at > cursor then
      fate = change(key, h, at, ARGV[i + 1], ARGV[i + 2]) or fate
      if fate and fate ~= 'fenced' then return fate end
    end
  end
  if ARGV[last] == '' and h.kind == 'E' and h.renewAt == '0' and call('ZCARD', key) == 1 then -- emptied, and it would never expire
    h.renewAt, h.edited = ON_TRIAL, true
    call('PEXPIRE', key, TRIAL_TIME)
  end
  writeHeader(key, h)
  return fate
end

-- Catching up after a replay must start no eager reload.
local quiet = exists and state[7] and tonumber(state[3]) < tonumber(state[7])
local reply, epochs, arg = { outcome, tonumber(offset) }, {}, 12
for k = 2, #KEYS do
  if arg > #ARGV then break end
  local view, last = ARGV[arg], arg + 1 + 3 * ARGV[arg + 1]
  if epochs[view] == nil then epochs[view] = call('HGET', stateKey, 'e:' .. view) end
  local applied, fate = pcall(applyChanges, KEYS[k], epochs[view], arg + 2, last)
  if not applied then -- it costs this key, not the shard
    call('UNLINK', KEYS[k])
    fate = 'failed: ' .. tostring(type(fate) == 'table' and fate.err or fate)
  end
  if fate and not (quiet and fate == 'dropped') then reply[#reply + 1], reply[#reply + 2] = k - 2, fate end
  arg = last + 1
end

call('HSET', stateKey, 'timeline', timeline, 'cursor', to, 'gtids', gtids, 'offset', offset, 'fresh_at', freshAt, 'views', views)
return reply
