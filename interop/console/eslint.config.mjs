import js from "@eslint/js";
import ts from "typescript-eslint";

// The type checker finds undefined names, and knows the browser's.
export default [js.configs.recommended, ...ts.configs.recommended, { rules: { "no-undef": "off" } }];
