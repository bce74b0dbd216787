// From an option's JSON schema to the spec of its field.

const SHARES = ["sd_tolerance", "tol"];
const PLACEHOLDERS = { sd_tolerance: "5%" };

export function specOf(name, label, schema, isRequired) {
  const [own] = schema.anyOf ?? [schema];
  const { type, exclusiveMinimum: above, minimum: least, maximum: most } = own.items ?? own;
  const placeholder = isRequired ? "" : (PLACEHOLDERS[name] ?? (String(schema.default ?? "").replaceAll(",", " ") || "automatic"));
  const spec = { name, label, placeholder, isRequired, help: schema.description, usual: schema.default ?? undefined };
  if (own.properties?.upload || own.items?.anyOf) return { ...spec, kind: "file", isList: Boolean(own.items) };
  if (own.enum) return { ...spec, kind: "choice", choices: own.enum.map((value) => [value, value]) };
  if (type === "boolean") return { ...spec, kind: "flag" };
  if (type === "string") return own.items ? { ...spec, kind: "lines", note: "one to a line" } : { ...spec, kind: "text" };
  const rule = { whole: type === "integer", share: SHARES.includes(name), above, least, most };
  return own.items ? { ...spec, kind: "numbers", rule, note: "with spaces" } : { ...spec, kind: "number", rule };
}
