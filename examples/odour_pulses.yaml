# Six receptors, each given a pulse of odour for 1 s, as in Dougherty, Wright and Yew (2005).
#   gpulog run examples/odour_pulses.yaml -o pulses.h5
#   gpulog plot pulses.h5
dt: 0.1 ms
duration: 2 s
lpus:
  receptors:
    model: OlfactoryReceptor
    ids: [5 uM, 10 uM, 20 uM, 50 uM, 100 uM, 300 uM]
    parameters: {binding_rate: 1}
    stimulus:
      pulses:
        - {start: 0.2 s, stop: 1.2 s, amplitude: [5, 10, 20, 50, 100, 300]}
    record: [I_drive, V, spikes]
