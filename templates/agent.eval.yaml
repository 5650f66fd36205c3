# Each case is a message for agent.ts, and what must be true of the result. The model and the tools run for real.
- id: arrival
  input: When will order A-1001 arrive?
  calls: [get_order]
  contains: [Friday]
- id: item
  input: What is in order A-1002?
  calls: [get_order]
  contains: [shelf]
