/** A tenant. */
export interface Shop {
  id: string;
  name: string;
  timeZone: string;
  /** What its model requests may cost in a calendar month. */
  usdPerMonth: number;
  people: Person[];
  /** They are copied into the database at the first start. */
  orders: Order[];
}

export interface Person {
  id: string;
  name: string;
  role: "customer" | "staff";
}

export interface Order {
  orderId: string;
  customerId: string;
  item: string;
  /** In whole dollars. */
  price: number;
  status: string;
}

/** Both shops have a customer "maya" and an order A-1001. They are different people and different orders. */
export const SHOPS: Shop[] = [
  {
    id: "birch",
    name: "Birch Home",
    timeZone: "Europe/Oslo",
    usdPerMonth: 20,
    people: [
      { id: "maya", name: "Maya Okafor", role: "customer" },
      { id: "tomas", name: "Tomas Lind", role: "customer" },
      { id: "sam", name: "Sam Berg", role: "staff" },
    ],
    orders: [
      { orderId: "A-1001", customerId: "maya", item: "desk lamp", price: 49, status: "delivered" },
      { orderId: "A-1002", customerId: "maya", item: "oak bookshelf", price: 180, status: "arrives on 12 March" },
      { orderId: "A-1003", customerId: "tomas", item: "wool rug", price: 240, status: "delivered" },
    ],
  },
  {
    id: "summit",
    name: "Summit Gear",
    timeZone: "America/Denver",
    usdPerMonth: 5,
    people: [
      { id: "maya", name: "Maya Chen", role: "customer" },
      { id: "rosa", name: "Rosa Diaz", role: "staff" },
    ],
    orders: [
      { orderId: "A-1001", customerId: "maya", item: "two-person tent", price: 320, status: "delivered" },
      { orderId: "A-1002", customerId: "maya", item: "head torch", price: 35, status: "being packed" },
    ],
  },
];
