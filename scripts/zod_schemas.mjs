// Writes tests/providers/local/constraints/zod_schemas.jsonl: the JSON Schemas of zod's common types.
//
//   npm install zod@4 zod3@npm:zod@3 zod-to-json-schema     in a scratch folder, beside a copy of this
//   node zod_schemas.mjs > zod_schemas.jsonl
import { z as z3 } from "zod3";
import { z as z4 } from "zod";
import { zodToJsonSchema } from "zod-to-json-schema";

function common(z) {
  const cat = z.object({ kind: z.literal("cat"), lives: z.number().int() });
  const dog = z.object({ kind: z.literal("dog"), good: z.boolean() });
  const tree = z.lazy(() => z.object({ name: z.string(), children: z.array(tree) }));
  const text = z.string();
  const formats = "email url uuid cuid cuid2 ulid nanoid emoji base64 base64url jwt datetime date time duration";
  return {
    ...Object.fromEntries(formats.split(" ").map((name) => [name, text[name]()])),
    text,
    length: text.min(2).max(5),
    regex: text.regex(/^[A-Z]{2}-\d{3}$/),
    password: text.regex(/^(?=.*[a-z])(?=.*\d).{4,8}$/),
    affixes: text.startsWith("a-").endsWith(".z").includes("/"),
    offset: text.datetime({ offset: true }),
    number: z.number().positive().max(1),
    integer: z.number().int(),
    bounded: z.number().int().min(1).max(5),
    cents: z.number().multipleOf(0.01),
    boolean: z.boolean(),
    nothing: z.null(),
    any: z.any(),
    never: z.never().optional(),
    literal: z.literal("a"),
    enum: z.enum(["a", "b"]),
    nativeEnum: z.nativeEnum({ A: 1, B: "b" }),
    optional: text.optional(),
    nullish: z.number().nullish(),
    defaulted: text.default("a").describe("A text.").readonly(),
    array: z.array(text).min(1).max(3),
    optionals: z.array(text.optional()),
    tuple: z.tuple([text, z.number()]),
    rest: z.tuple([text]).rest(z.boolean()),
    union: z.union([text, z.number(), cat]),
    tagged: z.discriminatedUnion("kind", [cat, dog]),
    intersection: z.intersection(z.object({ a: text }), z.object({ b: z.number() })),
    passthrough: cat.passthrough(),
    catchall: cat.catchall(text),
    reused: z.object({ one: cat, other: cat }),
    tree,
    record: z.record(text, z.number()),
    recordOfAny: z.record(text, z.unknown()),
    recordOfRecords: z.record(text, z.record(text, cat)),
    recordByEnum: z.record(z.enum(["a", "b"]), z.number()),
    recordByPattern: z.record(text.regex(/^[a-z]+$/), z.number()),
    recordByLength: z.record(text.min(2).max(4), z.number()),
    recordByUuid: z.record(text.uuid(), z.number()),
    recordByEmail: z.record(text.email(), z.number()),
    recordByUrl: z.record(text.url(), z.number()),
    recordByNumber: z.record(z.number(), text),
    recordByUnion: z.record(z.union([z.literal("a"), z.literal("b")]), text),
  };
}

const three = {
  ...common(z3),
  ip: z3.string().ip(),
  cidr: z3.string().cidr({ version: "v4" }),
  bigint: z3.bigint(),
  jsDate: z3.date(),
  set: z3.set(z3.string()),
  setOfEnum: z3.set(z3.enum(["a", "b"])),
  map: z3.map(z3.string(), z3.number()),
};
const formats = "ipv4 ipv6 cidrv4 cidrv6 e164 guid hostname httpUrl hex mac xid ksuid uuidv4 int32 float32 json file";
const four = {
  ...common(z4),
  ...Object.fromEntries(formats.split(" ").map((name) => [name, z4[name]()])),
  lowercase: z4.string().lowercase(),
  template: z4.templateLiteral([z4.number().int(), z4.enum(["px", "em"])]),
  partialRecord: z4.partialRecord(z4.enum(["a", "b"]), z4.number()),
  looseRecord: z4.looseRecord(z4.string().regex(/^x-/), z4.number()),
  xor: z4.xor([z4.string(), z4.number()]),
  named: z4.object({ a: z4.string() }).meta({ id: "Named", title: "Named" }),
};

function write(library, z, types, convert) {
  for (const [name, type] of Object.entries(types)) {
    const schema = convert(z.object({ value: type }));
    console.log(JSON.stringify({ name: `${library} ${name}`, schema }));
  }
}
write("zod3", z3, three, zodToJsonSchema);
write("zod4", z4, four, z4.toJSONSchema);
write("zod4-draft7", z4, four, (type) => z4.toJSONSchema(type, { target: "draft-7", io: "input" }));
