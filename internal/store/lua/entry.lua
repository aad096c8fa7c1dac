-- Shared by the scripts that follow it.
--
-- An entry or a lease is one sorted set, so that eviction takes all of it or none. Its rows (or a
-- lease's buffered changes) all score 0, which sorts them by their bytes. Its header sorts last and
-- scores `ver`: a load may replace it only if it saw all changes up to that position.

local BUFFERED_CHANGES, BUFFERED_BYTES = 1000, 65536

-- The renewAt of an entry that goes soon unless it is read again (absent.lua), and how soon.
local ON_TRIAL, TRIAL_TIME = '1', 60000

-- A first write that changes nothing, and that a full Redis refuses. Only new entries need room; the rest must go on.
local function requireRoom(stateKey) call('HSETNX', stateKey, 'timeline', '') end

-- Returns the header of what the key holds, if that is of the epoch.
local function readHeader(key, epoch)
  local top = redis.pcall('ZREVRANGE', key, '0', '0', 'WITHSCORES')
  if not top[1] then return nil end
  local kind, found, lo, hi, keep, complete, hidden, loadedAt, renewAt, holder, heldUntil, text =
    string.match(top[1], '^~(%u) (%S+) (%d+) (%d+) (%d+) (%d) (%d) (%d+) (%d+) (%S+) (%d+) (.*)$')
  if not found or found ~= epoch then return nil end
  local ver = tonumber(top[2])
  return {
    stored = top[1], storedVer = ver, kind = kind, epoch = epoch, ver = ver, lo = tonumber(lo), hi = tonumber(hi),
    keep = tonumber(keep), complete = complete, hidden = hidden, loadedAt = loadedAt, renewAt = renewAt,
    holder = holder, heldUntil = tonumber(heldUntil), text = text,
  }
end

local function writeHeader(key, h)
  local header = h.stored
  if h.edited then
    header = string.format('~%s %s %d %d %d %s %s %s %s %s %d ', h.kind, h.epoch, h.lo, h.hi, h.keep,
      h.complete, h.hidden, h.loadedAt, h.renewAt, h.holder, h.heldUntil) .. h.text
  elseif h.ver == h.storedVer then
    return
  end
  call('ZADD', key, h.ver, header)
  if h.stored and h.stored ~= header then call('ZREM', key, h.stored) end
end

-- The bound just above every row with this row's sort key.
local function above(row)
  return '(' .. string.sub(row, 1, string.find(row, ' ', 1, true) - 1) .. '!'
end

-- Lua's own comparison of strings follows the locale, so Redis compares.
local function inside(key, h, bound)
  return h.complete == '1' or call('ZLEXCOUNT', key, '-', bound) > 0
end

-- Applies a row change to a list's window. Returns false if a row that must be there is not.
local function moveRow(key, h, at, before, after)
  local from, to = before ~= '' and above(before), after ~= '' and above(after)
  local add = to and to ~= from and inside(key, h, to)
  local removed = from and call('ZREM', key, before) == 1
  if from and (removed or inside(key, h, from)) then
    if not removed and at > h.hi then return false end
    add = add or to == from
  end
  if add then
    call('ZADD', key, '0', after, h.ver, h.stored) -- which mostly saves writeHeader its own call
    h.storedVer = h.ver
    if not removed and call('ZCARD', key) > h.keep + 1 then
      call('ZREMRANGEBYRANK', key, '0', '0')
      if h.complete == '1' then h.complete, h.edited = '0', true end
    end
  end
  return true
end

-- Applies one change to an entry or a lease; the caller writes the header. With neither image it is
-- an invalidation. Returns 'dropped' or 'drifted' if the key is gone, and 'fenced' if a load may be lost.
local function change(key, h, at, before, after)
  local invalidation = before == '' and after == ''
  if h.kind == 'L' then
    local buffered = call('ZCARD', key) - 1
    if invalidation or buffered >= BUFFERED_CHANGES or #before + #after > BUFFERED_BYTES then
      h.ver = math.max(h.ver, at)
      return 'fenced'
    end
    call('ZADD', key, 0, string.format('%04d', buffered) .. cmsgpack.pack(at, before, after))
  elseif at > h.lo then
    if at > h.ver then h.ver = at end
    if invalidation or not moveRow(key, h, at, before, after) then
      call('UNLINK', key)
      return invalidation and 'dropped' or 'drifted'
    end
    -- The load may already have held this change, and later ones: the rows are a mixture until hi.
    if at <= h.hi and h.hidden == '0' then h.hidden, h.edited = '1', true end
  end
end

-- Returns a view's epoch and the shard's cursor, if the state is of the timeline.
local function readEpoch(stateKey, timeline, view)
  local state = redis.pcall('HMGET', stateKey, 'timeline', 'cursor', 'e:' .. view)
  if state[1] == timeline then return state[3], tonumber(state[2]) end
end

-- The time makes a resent call use another epoch.
local function newEpoch(seed)
  local time = call('TIME')
  return seed .. time[1] .. '.' .. time[2]
end

-- Replaces a key with the entry in ARGV: the nine values below, then its rows. The caller writes the
-- header that it returns; until then the key is of no epoch, so a failure halfway leaves nothing valid.
local function writeEntry(key, epoch, first, last)
  local lo, hi, keep, complete, hidden, loadedAt, renewAt, ttl, text = unpack(ARGV, first, first + 8)
  call('UNLINK', key)
  local members, count = { '0', '~' }, 2
  for i = first + 9, last do
    members[count + 1], members[count + 2], count = '0', ARGV[i], count + 2
    if count >= 2000 and i < last then
      call('ZADD', key, unpack(members, 1, count))
      count = 0
    end
  end
  call('ZADD', key, unpack(members, 1, count))
  if ttl ~= '0' then call('PEXPIRE', key, ttl) end
  return {
    stored = '~', edited = true, kind = 'E', epoch = epoch, ver = tonumber(hi), lo = tonumber(lo), hi = tonumber(hi),
    keep = tonumber(keep), complete = complete, hidden = hidden, loadedAt = loadedAt, renewAt = renewAt,
    holder = '-', heldUntil = 0, text = text, ttl = tonumber(ttl),
  }
end
