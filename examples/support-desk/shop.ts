import { mkdirSync } from "node:fs";
import Database from "libsql";

mkdirSync(".stepwell", { recursive: true });
const db = new Database(".stepwell/shop.db");
db.exec(`
  PRAGMA busy_timeout = 5000;
  CREATE TABLE IF NOT EXISTS customers (customerId TEXT PRIMARY KEY, name TEXT, email TEXT);
  CREATE TABLE IF NOT EXISTS orders (orderId TEXT PRIMARY KEY, customerId TEXT, item TEXT, price REAL, status TEXT);
  CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, orderId TEXT, amount REAL);
  INSERT OR IGNORE INTO customers VALUES
    ('C-204', 'Maya Okafor', 'maya@example.com'),
    ('C-377', 'Tomas Lind', 'tomas@example.com');
  INSERT OR IGNORE INTO orders VALUES
    ('ORD-5521', 'C-204', 'desk lamp', 49, 'delivered'),
    ('ORD-5618', 'C-204', 'oak bookshelf', 180, 'arrives on 12 March'),
    ('ORD-5702', 'C-377', 'wool rug', 240, 'being packed');
`);

/** The rows that a statement returns. */
export const query = (sql: string, ...values: (string | number)[]) =>
  db.prepare(sql).all(values) as Record<string, unknown>[];
