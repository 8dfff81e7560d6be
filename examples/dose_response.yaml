# One receptor, given a pulse of odour for 1 s at each of six doses.
# `python examples/dose_response.py` runs this and plots its peaks.
dt: 0.1 ms
duration: 2 s
trials:
  dose: [5, 10, 20, 50, 100, 300]
lpus:
  receptor:
    model: OlfactoryReceptor
    size: 1
    parameters: {binding_rate: 1}
    stimulus:
      pulses: [{start: 0.2 s, stop: 1.2 s, amplitude: $dose}]
    record: [I_drive, spikes]
