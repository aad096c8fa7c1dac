-- Installs entries of a snapshot, and renews the hold on the projector.
-- KEYS: the state, then the entries. ARGV: the hold, then for each entry its view, its timeline, a count,
-- and that many values as writeEntry takes them. Returns how many could not be installed.

local stateKey, arg, refused = KEYS[1], 2, 0
for k = 2, #KEYS do
  local epoch, cursor = readEpoch(stateKey, ARGV[arg + 1], ARGV[arg])
  local last = arg + 2 + ARGV[arg + 2]
  if not epoch or cursor > tonumber(ARGV[arg + 3]) then -- the frames between were applied without it
    refused = refused + 1
  elseif not readHeader(KEYS[k], epoch) then
    requireRoom(stateKey)
    writeHeader(KEYS[k], writeEntry(KEYS[k], epoch, arg + 3, last))
  end
  arg = last + 1
end
ignoreMemoryLimit(stateKey)
if call('HEXISTS', stateKey, 'held_until') == 1 then call('HSET', stateKey, 'held_until', now() + ARGV[1]) end
return refused
