-- Carries out a batch of orders, one after another. memory.go is the same in Go.
--
-- ARGV[1] holds the orders as script.go packs them, and KEYS their keys, in the
-- order in which they are read here. For each order the reply has what its plan
-- key holds, then, if it ran, three numbers for each check: the count, the
-- milliseconds left, and 1 if the check refused.

local DECIDE, LOOK, GIVE_BACK, RESET = 0, 1, 2, 3
local LARGEST = 4e15
local STRIKE_MEMORY = 10 * 60 * 1000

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

actions[LOOK] = function(c)
  if c.lock and values[c.lock] then
    return c.limit, life(c.lock, c.cooldown), true
  end
  local used = count(c.counter)
  return used or 0, used and life(c.counter, c.life) or c.life, (used or 0) + c.cost > c.limit
end

actions[DECIDE] = function(c)
  local used, left, refuses = actions[LOOK](c)
  if not refuses or not c.lock or values[c.lock] then
    return used, left, refuses
  end
  left = c.cooldown
  if c.strikes then
    local strikes = math.max(0, count(c.strikes) or 0)
    left = math.floor(math.min(left * c.escalation ^ strikes, c.max_cooldown))
    create(c.strikes, strikes + 1, left + STRIKE_MEMORY)
  end
  create(c.lock, 1, left)
  delete(c.counter)
  return c.limit, left, true
end

actions[GIVE_BACK] = function(c)
  if (count(c.counter) or 0) > 0 then
    update(c.counter, math.max(0, count(c.counter) - c.cost))
  end
  return count(c.counter) or 0, 0, false
end

actions[RESET] = function(c)
  delete(c.counter)
  delete(c.lock)
  delete(c.strikes)
  return 0, 0, false
end

local packed, at = ARGV[1], 1

-- Every order fills the same few tables, since garbage is dear here.
local checks = {}
local function next_check(i)
  local c = checks[i] or {}
  checks[i] = c
  c.force, c.limit, c.cost, c.life, c.cooldown, c.escalation, c.max_cooldown, at = struct.unpack('<Bdddddd', packed, at)
  c.counter = next_key()
  c.lock = c.cooldown > 0 and next_key()
  c.strikes = c.lock and c.escalation > 0 and next_key()
  return c
end

local reply, size = {}, 0
while at <= #packed do
  local action, veto, length, guarded, expected
  action, veto, length, guarded, expected, at = struct.unpack('<BBBBI4c0', packed, at)
  local found = guarded == 1 and values[next_key()] or ''
  size = size + 1
  reply[size] = found

  for i = 1, length do
    local c = next_check(i)
    if found == expected then
      c.used, c.left, c.refuses = actions[action](c)
      if c.refuses and c.force > veto then
        veto = c.force
      end
    end
  end

  for i = 1, found == expected and length or 0 do
    local c = checks[i]
    if action == DECIDE and veto < c.force then
      c.used = c.used + c.cost
      if values[c.counter] then
        update(c.counter, c.used)
      else
        create(c.counter, c.used, c.life)
      end
    end
    reply[size + 1], reply[size + 2], reply[size + 3] = c.used, c.left, c.refuses and 1 or 0
    size = size + 3
  end
end

return reply
