-- Ends a lease, and stores its load if that missed no change. KEYS: the state and the entry.
-- ARGV: the twelve below, then the rows. Returns 1 if the entry is there.

local stateKey, key = KEYS[1], KEYS[2]
local timeline, view, holder, lo, hi, keep, complete, hidden, loadedAt, renewAt, ttl, text = unpack(ARGV, 1, 12)

local lease = readHeader(key, readEpoch(stateKey, timeline, view))
if not lease then return 0 end
if lease.holder ~= holder then -- a resent call finds its own entry
  return lease.kind == 'E' and lease.loadedAt == loadedAt and 1 or 0
end
if tonumber(lo) < lease.ver then
  if lease.kind == 'E' then
    lease.holder, lease.heldUntil, lease.edited = '-', 0, true
    writeHeader(key, lease)
  else
    call('UNLINK', key)
  end
  return 0
end

local buffer = lease.kind == 'L' and call('ZRANGE', key, 0, -2) or {}
call('UNLINK', key)
-- Until the end the header is of no epoch, so that a failure halfway leaves nothing valid.
local h = {
  stored = '~', edited = true, kind = 'E', epoch = lease.epoch, ver = tonumber(hi), lo = tonumber(lo), hi = tonumber(hi),
  keep = tonumber(keep), complete = complete, hidden = hidden, loadedAt = loadedAt, renewAt = renewAt,
  holder = '-', heldUntil = 0, text = text,
}
local members = { 0, h.stored }
for i = 13, #ARGV do
  members[#members + 1], members[#members + 2] = '0', ARGV[i]
  if #members >= 2000 and i < #ARGV then
    call('ZADD', key, unpack(members))
    members = {}
  end
end
call('ZADD', key, unpack(members))
if ttl ~= '0' then call('PEXPIRE', key, ttl) end

for _, packed in ipairs(buffer) do
  if change(key, h, cmsgpack.unpack(string.sub(packed, 5))) then return 0 end
end
writeHeader(key, h)
return 1
