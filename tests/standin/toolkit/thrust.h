// As much of Thrust as Brian2CUDA uses, and the standard headers that its code counts on.
#include <assert.h>
#include <math.h>
#include <string.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "runtime.h"

using std::max;
using std::min;

namespace thrust {

using std::pair;

template <class Value>
using device_ptr = Value*;

template <class Value>
Value* raw_pointer_cast(Value* pointer) { return pointer; }

template <class Value>
struct device_reference {
    Value* place;
    Value* operator&() const { return place; }
    void operator=(Value value) { cudaMemcpy(place, &value, sizeof value, cudaMemcpyHostToDevice); }
};

template <class Value>
class device_vector {
    Value* values = nullptr;
    size_t count = 0, room = 0;

  public:
    device_vector() = default;
    device_vector(const device_vector&) = delete;
    ~device_vector() {
        if (cudaFree(values)) abort();  // Thrust would throw
    }
    void operator=(const std::vector<Value>& given) {
        resize(given.size());
        cudaMemcpy(values, given.data(), count * sizeof(Value), cudaMemcpyHostToDevice);
    }
    size_t size() const { return count; }
    Value* data() const { return values; }
    Value* begin() const { return values; }
    device_reference<Value> operator[](size_t index) { return {values + index}; }
    void clear() { count = 0; }
    void shrink_to_fit() {
        if (!count) device_vector().swap(*this);
    }
    void swap(device_vector& other) {
        std::swap(values, other.values);
        std::swap(count, other.count);
        std::swap(room, other.room);
    }
    void push_back(Value value) {
        resize(count + 1);
        (*this)[count - 1] = value;
    }
    void resize(size_t wanted) {
        if (wanted > room) {
            Value* const old = values;
            cudaMalloc((void**)&values, (room = max(wanted, 2 * room)) * sizeof(Value));
            cudaMemcpy(values, old, count * sizeof(Value), cudaMemcpyDeviceToDevice);
            cudaFree(old);
        }
        if (wanted > count) cudaMemset(values + count, 0, (wanted - count) * sizeof(Value));
        count = wanted;
    }
};

template <class Value>
struct host_vector : std::vector<Value> {
    using std::vector<Value>::vector;
    void operator=(const device_vector<Value>& given) {
        this->resize(given.size());
        cudaMemcpy(this->data(), given.data(), given.size() * sizeof(Value), cudaMemcpyDeviceToHost);
    }
};

template <class Value, class Test>
size_t count_if(Value* first, Value* last, Test test) {
    size_t count;
    standin_queue([&] { count = std::count_if(first, last, test); });
    cudaDeviceSynchronize();
    return count;
}

template <class Value, class Test>
void copy_if(Value* first, Value* last, Value* to, Test test) {
    standin_queue([=] { std::copy_if(first, last, to, test); });
}

// Only pathways with several delays get here.
template <class... Any>
void sort_by_key(Any...) { abort(); }

template <class... Any>
void sequence(Any...) { abort(); }

template <class Iterator>
pair<Iterator, Iterator> unique_by_key(Iterator, Iterator, Iterator) { abort(); }

}  // namespace thrust
