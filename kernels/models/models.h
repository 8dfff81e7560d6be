// The models that are compiled into the native module.
#pragma once
#include "hodgkin_huxley.h"
#include "olfactory_receptor.h"

#define FOR_EACH_MODEL(DO) DO(HodgkinHuxley) DO(OlfactoryReceptor)
