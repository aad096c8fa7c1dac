-- A sale is one hash, so that eviction takes all of it or none. Only its settler changes the terms
-- and what is settled; buyers add pending reservations and actions to its queue.
--
--   total, limit, opens_at   the terms; a total of -1 means that there is no such sale
--   allocated, u:USER        units that are pending, held or confirmed, in all and for each user
--   k:KEY                    a reservation: "STATUS QUANTITY EXPIRES_AT USER"
--   winners, w:N             every key that has been allocated, for processes that refuse from memory
--   queued, done, q:N        the queue: "ACTION KEY". i:KEY is the action that is waiting
--   quiet_until              until then some process may refuse from memory, so nothing is allocated
--   trusted_until, turn      the settler's word that all this is current, and its last call
--   build, ledger, used_at   which rebuild this is; MySQL's tallies; the last request

local sale = KEYS[1]
local QUIET = 100

local function parse(reservation)
  local status, quantity, user = string.match(reservation, '^(%a+) (%d+) %d+ (.*)$')
  return status, tonumber(quantity), user
end
