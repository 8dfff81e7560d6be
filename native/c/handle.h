// The struct of gpulog.h. It is never freed, so that C may call it after its target has gone.
#pragma once
#include <gpulog.h>

#include "c/target.h"

class Handle : public gpulog_handle {
public:
    static Handle& make(Target& target) { return *new Handle(target); }

    // From now on calls fail for this reason. True once none of them uses the target any more.
    bool detach(const std::string& reason);

private:
    explicit Handle(Target& target);

    template <class Work>
    static int call(gpulog_handle* handle, const Work& work) noexcept;

    std::atomic<Target*> target;
    std::atomic<int> calls{0};  // under way
    std::string why_detached;
};
