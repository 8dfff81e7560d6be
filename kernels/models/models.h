// Every model. To add one, include its header and list it.
#pragma once
#include "hodgkin_huxley.h"
#include "olfactory_receptor.h"

#define FOR_EACH_MODEL(DO) DO(HodgkinHuxley) DO(OlfactoryReceptor)
