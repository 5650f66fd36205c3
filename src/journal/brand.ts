/**
 * Makes `instanceof` hold for this class across copies of the package. A bundler may give each route of an app its own
 * copy, while they share one runtime.
 */
export function brand(type: abstract new (...args: never[]) => object, name: string): void {
  const mark = Symbol.for(`stepwell.${name}`);
  Object.defineProperty(type.prototype, mark, { value: true });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: unknown, value: unknown) {
      // Its subclasses inherit this test.
      return this === type ? mark in Object(value) : Function.prototype[Symbol.hasInstance].call(this, value);
    },
  });
}
