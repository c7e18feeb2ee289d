// Loads the pinned packages from where tests/run has installed them.
import { createRequire } from "node:module";

export const require = createRequire(`${process.env.SB_TEST_TOOLS}/node/`);
