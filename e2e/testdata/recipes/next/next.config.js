import { resolve } from "node:path";

// The packages are the example's, which lie outside this folder.
export default { turbopack: { root: resolve("../../../..") } };
