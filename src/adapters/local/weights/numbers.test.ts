import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { interleave } from "./architecture.ts";
import { encode, fromHalf, toHalf } from "./quantize.ts";
import { dataStart, parseHeader, toFloats } from "./safetensors.ts";

fc.configureGlobal({ seed: 1, numRuns: 100 });

const block = fc
  .array(fc.integer({ min: -1000, max: 1000 }), { minLength: 256, maxLength: 256 })
  .map((values) => Float32Array.from(values, (value) => value / 4000));

/** Reads a Q4_K block as the engine does. */
function decodeFourBits(bytes: Buffer): number[] {
  const scale = (index: number) => bytes.readUInt8(4 + index);
  return Array.from({ length: 256 }, (_, index) => {
    const group = index >> 5;
    const step = group < 4 ? scale(group) & 63 : (scale(group + 4) & 15) | ((scale(group - 4) >> 6) << 4);
    const depth = group < 4 ? scale(group + 4) & 63 : (scale(group + 4) >> 4) | ((scale(group) >> 6) << 4);
    const level = (bytes.readUInt8(16 + (group >> 1) * 32 + (index % 32)) >> ((group % 2) * 4)) & 15;
    return fromHalf(bytes.readUInt16LE(0)) * step * level - fromHalf(bytes.readUInt16LE(2)) * depth;
  });
}

const decodeEightBits = (bytes: Buffer) =>
  Array.from({ length: 256 }, (_, index) => {
    const start = (index >> 5) * 34;
    return fromHalf(bytes.readUInt16LE(start)) * bytes.readInt8(start + 2 + (index % 32));
  });

describe("quantising", () => {
  it.each([
    ["Q4_K", decodeFourBits, 0.085],
    ["Q8_0", decodeEightBits, 0.005],
  ] as const)("keeps every value of %s within a step of itself", (encoding, decode, tolerance) => {
    const property = fc.property(block, (values) => {
      const errors = decode(Buffer.from(encode(values, encoding))).map((value, at) => value - (values[at] as number));
      expect(Math.max(...errors.map(Math.abs))).toBeLessThanOrEqual(tolerance * Math.max(...values.map(Math.abs)));
    });
    fc.assert(property, { examples: [[new Float32Array(256)], [new Float32Array(256).fill(-0.5)]] });
  });

  it("round-trips every finite half-precision number", () => {
    const finite = Array.from({ length: 0x10000 }, (_, bits) => bits).filter((bits) => (bits & 0x7c00) !== 0x7c00);
    expect(finite.filter((bits) => toHalf(fromHalf(bits)) !== bits)).toEqual([]);
    expect([fromHalf(0x3c00), fromHalf(toHalf(1e9))]).toEqual([1, 65504]);
  });

  it("interleaves the two halves of a head's rows", () => {
    expect([...interleave(Float32Array.of(0, 0, 1, 1, 2, 2, 3, 3), 4)]).toEqual([0, 0, 2, 2, 1, 1, 3, 3]);
  });
});

describe("safetensors", () => {
  it("lists tensors in the order of their data, and refuses a header that is off by any amount", () => {
    const shapes = fc.array(fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1, maxLength: 2 }), { minLength: 1 });
    const property = fc.property(shapes, fc.integer({ min: 1, max: 99 }), (all, slip) => {
      let end = 0;
      const entries = all.map((shape, index) => {
        const start = end;
        end += shape.reduce((product, size) => product * size, 2);
        return [`t${index}`, { dtype: "F16", shape, data_offsets: [start, end] }];
      });
      const json = JSON.stringify({ __metadata__: {}, ...Object.fromEntries(entries.toReversed()) });
      expect(parseHeader(json, end).map(({ shape }) => shape)).toEqual(all);
      expect(() => parseHeader(json, end + slip)).toThrow("does not match its size");
      expect(() => parseHeader(json.replace('"data_offsets":[0', `"data_offsets":[${slip}`), end)).toThrow(
        "invalid offset",
      );
    });
    fc.assert(property);
  });

  it("refuses a web page in place of weights", () => {
    expect(() => dataStart(Buffer.from("<!DOCTYPE html>"))).toThrow("no safetensors header");
  });

  it("widens each number format", () => {
    expect([...toFloats(Uint8Array.of(0xc0, 0xbf), "BF16"), ...toFloats(Uint8Array.of(0, 0x3e), "F16")]).toEqual([
      -1.5, 1.5,
    ]);
  });
});
