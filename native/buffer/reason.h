// A text that the interpreter leaves for threads that cannot ask it. Reading takes no lock, which
// in a forked child could be held for ever.
#pragma once
#include <atomic>
#include <forward_list>
#include <string>

class Reason {
public:
    // One thread at a time may call it. Earlier texts stay, since a reader may have one.
    void set(std::string text) {
        if (text != get())
            latest = &texts.emplace_front(std::move(text));
    }

    std::string get() const {
        const std::string* const text = latest;
        return text ? *text : "";
    }

private:
    std::forward_list<std::string> texts;
    std::atomic<const std::string*> latest{nullptr};
};
