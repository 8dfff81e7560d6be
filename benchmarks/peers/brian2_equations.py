import brian2

SOMA = """
dV/dt = (I - 120*m**3*h*(V - 115) - 36*n**4*(V + 12) - 0.3*(V - 10.613)) / ms : 1
dn/dt = (0.1/exprel((10 - V)/10)*(1 - n) - 0.125*exp(-V/80)*n) / ms : 1
dm/dt = (1/exprel((25 - V)/10)*(1 - m) - 4*exp(-V/18)*m) / ms : 1
dh/dt = (0.07*exp(-V/20)*(1 - h) - h/(exp((30 - V)/10) + 1)) / ms : 1
"""
CASCADE = """
dbLR/dt = (0.02351*binding_rate*50*(1 - bLR) - 6.911*bLR) / second : 1
daG/dt = (9.915*bLR*(1 - aG) - 4.055*aG) / second : 1
dcAMP/dt = (aG*91.09/(1 + (aCaMK/0.3901)**1.372) - 10.88*cAMP) / second : 1
dCa/dt = (1.26*I_cng - J - 1.224*Ca + 22.89*CaCaM) / second : 1
dCaCaM/dt = (1.224*Ca - 22.89*CaCaM) / second : 1
daCaMK/dt = (12.72*CaCaM - 0.5564*aCaMK) / second : 1
dIX/dt = (1.171*Ca - 16.12*IX) / second : 1
dV_cilium/dt = (I_drive + 4.575*(-69.67 - V_cilium)) / 4.299e-3 / second : 1
J = 2.162*Ca/(1 + (IX/0.7037)**3.705) : 1 (constant over dt)
inhcng = 1 + 0.396*(1 - 1/(1 + (CaCaM/0.8951)**1.112)) : 1 (constant over dt)
I_cng = 1.277*(1 - 1/(1 + (cAMP/(inhcng*1.23))**1.639))*(0.002655 - V_cilium) : 1 (constant over dt)
I_cl = 1.013*(1 - 1/(1 + (Ca/2.604)**2.276))*(-11.16 - V_cilium) : 1 (constant over dt)
I_drive = I_cng + I_cl + 0.04071*J : 1 (constant over dt)
binding_rate : 1 (constant)
"""


def somas(size, current):
    group = brian2.NeuronGroup(
        size,
        SOMA + current,
        threshold="V > 25",
        refractory="V > 25",
        method="rk2",
        dt=25 * brian2.us,
    )
    group.n, group.m, group.h = 0.317677, 0.052932, 0.596121
    return group
