// Line drawings on a square of 24.
import { h } from "./dom.js";

/** @type {Record<string, string>} */
const PATHS = {
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  team: "M9 4a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7M2.5 20a6.5 6 0 0 1 13 0M16 4.5a3.5 3.5 0 0 1 0 6M18.5 15a6 6 0 0 1 3 5",
  lanes: "M3 6h13M13 3l3 3-3 3M3 12h18M3 18h9M9 15l3 3-3 3",
  connectors: "M9 3v4M15 3v4M6 7h12v4a6 6 0 0 1-12 0zM12 17v4",
  access: "M12 3l8 3v5c0 5-3 8-8 10-5-2-8-5-8-10V6zM9 12l2 2 4-4",
  calls: "M3 12h4l3-8 4 16 3-8h4",
  tasks: "M4 4h4v16H4zM10 4h4v10h-4zM16 4h4v13h-4z",
  mail: "M3 5h18v14H3zM3 7l9 6 9-6",
  memory: "M5 18V6a3 3 0 0 1 3-3h11v18H8a3 3 0 0 1 0-6h11M10 8h5",
  theme: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18v18M12 8h5M12 12h6M12 16h5",
  plus: "M12 5v14M5 12h14",
  open: "M9 6l6 6-6 6",
  back: "M15 6l-6 6 6 6",
  warning: "M12 4l9 16H3zM12 10v4M12 17v.01",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  allow: "M5 12.5l4.5 4.5L19 7.5",
  rule: "M4 5h16l-6 8v6l-4-2v-4z",
  ask: "M8.5 9a3.5 3.5 0 1 1 5.2 3c-1 .7-1.7 1.2-1.7 2.5M12 19v.01",
  standing: "M2.5 12.5L7 17l9.5-9.5M12 16l1 1 8.5-9.5",
  loan: "M12 4a8 8 0 1 0 0 16 8 8 0 0 0 0-16M12 8v4l3 2",
  deny: "M7 7l10 10M17 7L7 17",
  none: "M9 12h6",
};

/** @param {string} name */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}
