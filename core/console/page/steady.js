// Nothing moves under the pointer. A change that would move the control there waits, and a control that
// has just appeared, moved or changed its meaning takes no click for a moment.

const CONTROLS = "main :is(a, button, summary)";
const SETTLING_MS = 600;

/** @type {[number, number] | undefined} */
let pointer;
/** @type {{ control: Element | null | undefined, retry: () => void } | undefined} */
let held;
/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

function pointedAt() {
  return pointer && document.elementFromPoint(...pointer)?.closest(CONTROLS);
}

/** @param {Element} control */
function signature(control) {
  const { x, y } = control.getBoundingClientRect();
  const seen = control.closest("[data-seen]")?.getAttribute("data-seen");
  return JSON.stringify([Math.round(x), Math.round(y), seen]);
}

/** @param {Element} control */
function settle(control) {
  control.toggleAttribute("data-settling", true);
  clearTimeout(timers.get(control));
  timers.set(
    control,
    setTimeout(() => control.removeAttribute("data-settling"), SETTLING_MS),
  );
}

/**
 * Runs `change`. With `undo`, the change is taken back if it moves what is under the pointer, and
 * `retry` runs once the pointer has left. The browser paints nothing in between.
 * @param {() => void} change
 * @param {{ undo: () => void, retry: () => void }} [holding]
 */
export function steadily(change, holding) {
  const before = new Map([...document.querySelectorAll(CONTROLS)].map((control) => [control, signature(control)]));
  const hasMoved = (/** @type {Element} */ control) =>
    !control.isConnected || before.get(control) !== signature(control);
  const target = pointedAt();
  held = undefined;
  change();
  if (holding && target && hasMoved(target)) {
    holding.undo();
    held = { control: pointedAt(), retry: holding.retry };
  } else {
    [...document.querySelectorAll(CONTROLS)].filter(hasMoved).forEach(settle);
  }
}

export function forgetHeld() {
  held = undefined;
}

/** @param {typeof pointer} place */
function moveTo(place) {
  pointer = place;
  if (held && pointedAt() !== held.control) held.retry();
}

addEventListener("pointermove", (event) =>
  moveTo(event.pointerType === "touch" ? undefined : [event.clientX, event.clientY]),
);
addEventListener("scroll", () => moveTo(pointer));
addEventListener("keydown", () => moveTo(undefined));
document.addEventListener("visibilitychange", () => moveTo(undefined));
document.documentElement.addEventListener("pointerleave", () => moveTo(undefined));
