// Makes the CompiledModel of a model: in the native module, or in a library for load_model.
#pragma once
#include "advance.h"

template <template <class> class Model, class T>
void advance_range(const void* bytes, int64_t first, int64_t end) {
    Job<Model, T> job;
    memcpy((void*)&job, bytes, sizeof job);
    for (; first < end; first += Real<T>::LANES) advance<~uint64_t(0)>(job, first);
}

struct Describer {
    void (*take)(void* list, const Declaration&);
    void* list;
    int depth = 0;
    template <class real> void parameter(real&, const Declaration& about) { take(list, about); }
    template <class real> void variable(real&, const Declaration& about) { take(list, about); }
    template <class Part> void part(Part& part) { ++depth, visit_all(part.model(), *this), --depth; }
    // A part's input is given by the whole, which also says what is recorded.
    void note(const Declaration& about) { if (!depth || !strcmp(about.kind, "default")) take(list, about); }
};

template <template <class> class Model>
void describe_model(void (*take)(void*, const Declaration&), void* list) {
    Model<Real<double>> neuron;
    Describer describer{take, list};
    visit_all(neuron, describer);
}

#define COMPILED(Model)                                                              \
    CompiledModel{#Model, describe_model<Model>, {Real<float>::LANES, advance_range<Model, float>}, \
                  {Real<double>::LANES, advance_range<Model, double>}}
