-- Carries out a batch of orders, one after another. memory.go is the same in Go.
--
-- ARGV[1] holds the orders as script.go packs them, and KEYS their keys, in the
-- order in which they are read here. For each order the reply has what its plan
-- key holds, then, if it ran, three numbers for each check: the count, the
-- milliseconds left, and 1 if the check refused.

local DECIDE, LOOK, GIVE_BACK, RESET = 0, 1, 2, 3
local LARGEST = 4e15

-- MGET reads a key of the wrong type as missing, where GET would fail the batch.
local values, lives = {}, {}
for i, value in ipairs(redis.call('MGET', unpack(KEYS))) do
  values[KEYS[i]] = value
end

local taken = 0
local function next_key()
  taken = taken + 1
  return KEYS[taken]
end

-- Anything but an integer counts as missing, and the next write replaces it.
local function count(key)
  local value = values[key]
  if type(value) == 'string' then
    value = string.find(value, '^%-?%d+$') and math.max(-LARGEST, math.min(tonumber(value), LARGEST))
    values[key] = value
  end
  return value
end

-- What is left of a key's life. A key found without an expiry is given one.
local function life(key, full)
  local left = lives[key] or redis.call('PTTL', key)
  if left < 0 then
    redis.call('PEXPIRE', key, full)
    left = full
  end
  lives[key] = left
  return left
end

local function create(key, value, ms)
  redis.call('SET', key, value, 'PX', ms)
  values[key], lives[key] = value, ms
end

local function update(key, value)
  redis.call('SET', key, value, 'KEEPTTL')
  values[key] = value
end

local function delete(key)
  if key then
    redis.call('DEL', key)
    values[key], lives[key] = false, nil
  end
end

-- Each action takes a check, and returns its count, the time left, and whether it refuses.
local actions = {}

actions[LOOK] = function(counter, lock, limit, full, cooldown)
  if lock and values[lock] then
    return limit, life(lock, cooldown), true
  end
  local used = count(counter)
  return used or 0, used and life(counter, full) or full, (used or 0) + 1 > limit
end

actions[DECIDE] = function(counter, lock, limit, full, cooldown)
  local used, left, refuses = actions[LOOK](counter, lock, limit, full, cooldown)
  if not refuses or not lock or values[lock] then
    return used, left, refuses
  end
  create(lock, 1, cooldown)
  delete(counter)
  return limit, cooldown, true
end

actions[GIVE_BACK] = function(counter)
  if (count(counter) or 0) > 0 then
    update(counter, count(counter) - 1)
  end
  return count(counter) or 0, 0, false
end

actions[RESET] = function(counter, lock)
  delete(counter)
  delete(lock)
  return 0, 0, false
end

local packed, at = ARGV[1], 1
local reply, size = {}, 0
local counters = {}

while at <= #packed do
  local action, checks, guarded, expected
  action, checks, guarded, expected, at = struct.unpack('<BBBI4c0', packed, at)
  local found = guarded == 1 and values[next_key()] or ''
  size = size + 1
  reply[size] = found

  local runs, first, refused = found == expected, size + 1, false
  for i = 1, checks do
    local limit, full, cooldown
    limit, full, cooldown, at = struct.unpack('<ddd', packed, at)
    local counter = next_key()
    local lock = cooldown > 0 and next_key()
    if runs then
      local used, left, refuses = actions[action](counter, lock, limit, full, cooldown)
      counters[i], refused = counter, refused or refuses
      reply[size + 1], reply[size + 2], reply[size + 3] = used, left, refuses and 1 or 0
      size = size + 3
    end
  end

  if runs and action == DECIDE and not refused then
    for i = 1, checks do
      local counter, slot = counters[i], first + 3 * (i - 1)
      reply[slot] = reply[slot] + 1
      if values[counter] then
        update(counter, reply[slot])
      else
        create(counter, reply[slot], reply[slot + 1])
      end
    end
  end
end

return reply
