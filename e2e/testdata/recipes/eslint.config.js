import js from "@eslint/js";

export default [
  { ignores: ["next/.next"] },
  js.configs.recommended,
  { languageOptions: { globals: { Request: "readonly" }, parserOptions: { ecmaFeatures: { jsx: true } } } },
];
