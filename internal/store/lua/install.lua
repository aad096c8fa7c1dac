-- Ends a lease, and stores its load if that missed no change. KEYS: the state, the entry and, if the load
-- found nothing, the two lists of absent.lua. ARGV: the five below, then what writeEntry takes. Returns 1 if the entry is there.

local stateKey, key = KEYS[1], KEYS[2]
local timeline, view, holder, mostOnTrial, mostKept = unpack(ARGV, 1, 5)
local lo, _, _, _, _, loadedAt, renewAt, ttl = unpack(ARGV, 6, 13)

local lease = readHeader(key, readEpoch(stateKey, timeline, view))
if not lease then return 0 end
if lease.holder ~= holder then -- a resent call finds its own entry
  return lease.kind == 'E' and lease.loadedAt == loadedAt and 1 or 0
end
ignoreMemoryLimit(stateKey)
local lifeLeft = lease.kind == 'E' and call('PTTL', key) or 0
if tonumber(lo) < lease.ver then
  if lease.kind == 'E' then
    if tonumber(lo) >= 0 and tonumber(ttl) > math.max(0, lifeLeft) then -- it is newer than the load, so it earns the load's TTL
      call('PEXPIRE', key, ttl)
      lease.renewAt = renewAt
    end
    lease.holder, lease.heldUntil, lease.edited = '-', 0, true
    writeHeader(key, lease)
  else
    call('UNLINK', key)
  end
  return 0
end

local buffer = lease.kind == 'L' and call('ZRANGE', key, 0, -2) or {}
local h = writeEntry(key, lease.epoch, 6, #ARGV)
if h.ttl > 0 and lifeLeft > h.ttl then -- it was warmed for a peak
  call('PEXPIRE', key, lifeLeft)
  h.renewAt = lease.renewAt
end
if trialList then
  if lease.kind == 'E' and lease.renewAt ~= ON_TRIAL or call('ZSCORE', keptList, key) then
    enlist(keptList, key, mostKept, h.ttl)
  else
    local trialTime = h.ttl > 0 and math.min(h.ttl, TRIAL_TIME) or TRIAL_TIME
    h.renewAt = ON_TRIAL
    call('PEXPIRE', key, trialTime)
    enlist(trialList, key, mostOnTrial, trialTime)
  end
end
for _, packed in ipairs(buffer) do
  if change(key, h, cmsgpack.unpack(string.sub(packed, 5))) then return 0 end
end
writeHeader(key, h)
return 1
