// Runs a compiled neuron model on the CPU's threads.
#pragma once
#include <string>

#include "models/declaration.h"

// For the instruction set in use, or null.
const CompiledModel* find_built_in_model(const std::string& name);

// Threads take shares of the neurons in turn, each through all the steps of the job.
void advance_neurons(const CompiledModel::Kernel& kernel, const void* job, int64_t neurons,
                     int64_t steps, int64_t most_threads);
