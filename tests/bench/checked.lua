-- For wrk: posts BODY with a new JSON-RPC id each time, and counts only the replies that are a 200
-- holding NEEDLE and at least SIZE bytes. Its times mean something only at one connection.
--   wrk -t1 -s checked.lua URL -- BODY NEEDLE SIZE FIRST_ID
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int, long *);")
local clock = ffi.new("long[2]")

local function microseconds()
  ffi.C.clock_gettime(1, clock)
  return tonumber(clock[0]) * 1e6 + tonumber(clock[1]) / 1e3
end

local worker, head, tail, needle, size, id, began

function setup(thread) worker = thread end

function init(args)
  head, tail = args[1]:match('^(.-)"ID"(.*)$')
  needle, size, id = args[2], tonumber(args[3]), tonumber(args[4])
  times, wrong = {}, 0
end

function request()
  id = id + 1
  local text = wrk.format("POST", nil, nil, head .. ("%d"):format(id) .. tail)
  began = microseconds()
  return text
end

function response(status, _, body)
  if status == 200 and #body >= size and body:find(needle, 1, true) then
    times[#times + 1] = microseconds() - began
  else
    wrong = wrong + 1
  end
end

function done(run)
  local sorted, errors = worker:get("times"), run.errors
  table.sort(sorted)
  local function quantile(q) return sorted[math.ceil(q * #sorted)] or 0 end
  local failed = worker:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  print(("%d %d %f %f %f %f"):format(#sorted, failed, run.duration / 1e6, quantile(0.5), quantile(0.99), quantile(1)))
end
