import js from "@eslint/js";
import next from "@next/eslint-plugin-next";
import hooks from "eslint-plugin-react-hooks";
import { defineConfig, globalIgnores } from "eslint/config";
import ts from "typescript-eslint";

export default defineConfig(globalIgnores([".next", "next-env.d.ts"]), js.configs.recommended, {
  ignores: ["eslint.config.js"],
  extends: [ts.configs.strictTypeChecked, hooks.configs.flat.recommended, next.configs["core-web-vitals"]],
  languageOptions: { parserOptions: { projectService: true } },
});
