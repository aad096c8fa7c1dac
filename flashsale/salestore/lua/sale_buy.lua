-- Serves a batch of buyers. ARGV: the build and the count of winners that the caller has, and for how long the
-- settler's word must still hold; then (action, key, quoted key, quoted first, user, quantity) for each buyer.
-- Returns nothing while the sale cannot be trusted.

local WINNERS_AT_ONCE = 1000
local time = now()
local total, limit, opensAt, allocated, winners, queued, quietUntil, trustedUntil, build =
  unpack(call('HMGET', sale, 'total', 'limit', 'opens_at', 'allocated', 'winners', 'queued', 'quiet_until', 'trusted_until', 'build'))
if not trustedUntil or tonumber(trustedUntil) < time + ARGV[3] then return {} end
total, limit, opensAt, allocated = tonumber(total), tonumber(limit), tonumber(opensAt), tonumber(allocated)
winners, queued, quietUntil = tonumber(winners), tonumber(queued), tonumber(quietUntil)
local started, queuedBefore = opensAt >= 0 and opensAt <= time, queued

-- Redis does not undo a script that fails halfway, so the sale is untrusted until the last write.
call('HDEL', sale, 'trusted_until')

local function buy(key, user, quantity)
  if not started then return 'not started' end
  if allocated + quantity > total then return 'sold out' end
  if limit >= 0 and (call('HGET', sale, 'u:' .. user) or 0) + quantity > limit then return 'over limit' end
  if time < quietUntil then return 'wait' end
  allocated, winners, queued = allocated + quantity, winners + 1, queued + 1
  call('HSET', sale, 'k:' .. key, 'pending ' .. quantity .. ' 0 ' .. user, 'w:' .. winners, key, 'q:' .. queued, 'buy ' .. key)
  call('HINCRBY', sale, 'u:' .. user, quantity)
  return 'allocated'
end

local answers, foundQuoted = {}, {}
for i = 4, #ARGV, 6 do
  local action, key, quotedKey, quotedFirst = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  local answer, quotedAnswer = unpack(call('HMGET', sale, 'k:' .. key, 'k:' .. quotedKey))
  if quotedAnswer and (quotedFirst == '1' or not answer) then
    key, answer = quotedKey, quotedAnswer
    foundQuoted[#foundQuoted + 1] = #answers
  end
  if not answer then
    answer = action == 'buy' and buy(key, ARGV[i + 4], ARGV[i + 5]) or 'unknown'
  elseif action == 'confirm' or action == 'release' then
    local status = parse(answer)
    if (status == 'pending' or status == 'held') and call('HSETNX', sale, 'i:' .. key, action) == 1 then
      queued = queued + 1
      call('HSET', sale, 'q:' .. queued, action .. ' ' .. key)
    elseif status == 'released' and started and allocated < total and time < quietUntil then
      answer = 'wait' -- until no process would refuse the stock
    end
  end
  answers[#answers + 1] = answer
end

local refuseFor, news = 0, {}
if not started or allocated >= total then
  local known = ARGV[1] == build and math.min(winners, tonumber(ARGV[2])) or 0
  for n = known + 1, math.min(winners, known + WINNERS_AT_ONCE) do news[#news + 1] = call('HGET', sale, 'w:' .. n) end
  if known + #news == winners then
    refuseFor = math.min(QUIET, opensAt > time and opensAt - time or QUIET)
    quietUntil = math.max(quietUntil, time + refuseFor + 1)
  end
end

call('HSET', sale, 'allocated', allocated, 'winners', winners, 'queued', queued, 'quiet_until', quietUntil, 'used_at', time, 'trusted_until', trustedUntil)
return { total, allocated, started and 1 or 0, queued - queuedBefore, refuseFor, build, news, answers, foundQuoted, trustedUntil - time }
