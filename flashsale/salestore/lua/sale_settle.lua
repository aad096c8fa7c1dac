-- Takes what MySQL has committed. ARGV: the nine below, then (key, reservation or '') pairs.
-- Returns the ledger, where the queue is, and its first entries as (entry, reservation)
-- pairs; or nothing if another call came between, or Redis has lost one.

local QUEUE_AT_ONCE, KEEP_ABSENT = 1000, 3000
local turn, nextTurn, rebuild, trustFor, done, ledger, total, limit, opensAt = unpack(ARGV, 1, 9)
local time = now()
if turn ~= '' and call('HGET', sale, 'turn') ~= turn then return {} end

-- Redis does not undo a script that fails halfway, and a hash without its ledger is built again.
local trustedUntil, lastLedger = 0, ''
if rebuild == '1' then
  call('UNLINK', sale)
  call('HSET', sale, 'build', nextTurn, 'allocated', 0, 'winners', 0, 'queued', 0, 'done', 0, 'quiet_until', time + QUIET, 'used_at', time)
else
  trustedUntil, lastLedger = unpack(call('HMGET', sale, 'trusted_until', 'ledger'))
  call('HDEL', sale, 'trusted_until', 'ledger', 'turn')
end
local state = call('HMGET', sale, 'allocated', 'winners', 'queued', 'done')
local allocated, winners, queued, wasDone = tonumber(state[1]) or 0, tonumber(state[2]) or 0, tonumber(state[3]) or 0, tonumber(state[4]) or 0

local function share(reservation)
  local status, quantity, user = parse(reservation)
  return status == 'released' and 0 or quantity, user
end

local function count(quantity, user)
  if quantity == 0 then return end
  allocated = allocated + quantity
  if call('HINCRBY', sale, 'u:' .. user, quantity) == 0 then call('HDEL', sale, 'u:' .. user) end
end

for i = 10, #ARGV, 2 do
  local key, new = ARGV[i], ARGV[i + 1]
  local old, oldShare, oldUser, newShare, newUser = call('HGET', sale, 'k:' .. key), 0, nil, 0, nil
  if old then oldShare, oldUser = share(old) end
  if new ~= '' then newShare, newUser = share(new) end
  if oldShare ~= newShare or oldUser ~= newUser then
    count(-oldShare, oldUser)
    count(newShare, newUser)
  end
  if new == '' then
    call('HDEL', sale, 'k:' .. key, 'i:' .. key)
  elseif old then
    call('HSET', sale, 'k:' .. key, new)
    call('HDEL', sale, 'i:' .. key)
  else
    winners = winners + 1
    call('HSET', sale, 'k:' .. key, new, 'w:' .. winners, key)
  end
end

done = math.max(wasDone, tonumber(done))
for n = wasDone + 1, done do call('HDEL', sale, 'q:' .. n) end
local queue = {}
for n = done + 1, math.min(queued, done + QUEUE_AT_ONCE) do
  local entry = call('HGET', sale, 'q:' .. n)
  queue[#queue + 1], queue[#queue + 2] = entry, call('HGET', sale, 'k:' .. string.match(entry, ' (.*)')) or ''
end

if trustFor ~= '0' then
  trustedUntil, lastLedger = time + trustFor, ledger
  call('HSET', sale, 'total', total, 'limit', limit, 'opens_at', opensAt)
end
call('HSET', sale, 'allocated', allocated, 'winners', winners, 'done', done, 'turn', nextTurn, 'ledger', lastLedger or '', 'trusted_until', trustedUntil or 0)
if total == '-1' then call('PEXPIRE', sale, KEEP_ABSENT) end
return { lastLedger or '', done, queue }
