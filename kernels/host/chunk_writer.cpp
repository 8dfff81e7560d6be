// Threads that checksum chunks and write them at offsets that HDF5 has set aside.
#include <fcntl.h>
#include <nanobind/stl/vector.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <thread>

#include "band_layout.h"
#include "python.h"
#include "write_route.h"

namespace {

constexpr int64_t CHECKSUM_BYTES = 4, WORTH_A_THREAD = 64 << 10, WORTH_WRITING_BACK = 8 << 20;
constexpr size_t WRITES_IN_FLIGHT = 8, MOST_ENDS = 1024;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// Returns 0 or an errno.
int write_all(int file, int64_t offset, iovec first, iovec second = {}) {
    for (iovec pieces[] = {first, second}; pieces[0].iov_len || pieces[1].iov_len;) {
        ssize_t written = pwritev(file, pieces, 2, offset);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) return written ? errno : EIO;
        offset += written;
        for (iovec& piece : pieces) {
            const size_t done = std::min(size_t(written), piece.iov_len);
            piece = {static_cast<char*>(piece.iov_base) + done, piece.iov_len - done}, written -= done;
        }
    }
    return 0;
}

struct Stored {
    int64_t offset, size, checksum;
};

// The chunks of one band. Without offsets, `encode(index)` gives each one's bytes and offset.
struct BandWrite {
    View memory;
    BandShape shape;
    nb::object encode;
    std::vector<Stored> chunks;
    std::mutex lock;
    std::condition_variable finished;
    int64_t left = 0;
    int error = 0;
    std::exception_ptr exception;

    BandWrite(nb::handle band, BandShape shape) : memory(band), shape(shape), chunks(shape.chunks) {
        require(memory.size() >= shape.bytes(), "this is no whole band");
    }
    ~BandWrite() { wait(); }

    void finish_chunk(int failure, std::exception_ptr thrown = {}) {
        std::lock_guard guard(lock);
        if (!error) error = failure;
        if (!exception) exception = std::move(thrown);
        if (!--left) finished.notify_all();
    }

    bool is_done() {
        std::lock_guard guard(lock);
        return !left;
    }

    void wait() {
        if (is_done()) return;
        nb::gil_scoped_release released;
        std::unique_lock guard(lock);
        finished.wait(guard, [&] { return !left; });
    }

    nb::bytes result() {
        wait();
        if (exception) std::rethrow_exception(exception);
        if (error) raise_os_error(error);
        return nb::bytes(chunks.data(), chunks.size() * sizeof(Stored));
    }
};

class ChunkWriter {
   public:
    ChunkWriter(int file, size_t cores, nb::handle shared_memory) : file(file), cores(cores) {
        if (!shared_memory.is_none()) shared.emplace(shared_memory);
#ifdef __linux__
        direct_file = open(("/proc/self/fd/" + std::to_string(file)).c_str(), O_WRONLY | O_DIRECT | O_CLOEXEC);
#endif
        may_go_direct = direct_file >= 0;
    }
    ~ChunkWriter() { close(); }

    BandWrite* write(nb::handle band, const BandLayout& layout, const std::vector<int64_t>& offsets) {
        require(int64_t(offsets.size()) == layout.chunks, "each chunk needs an offset");
        auto* write = new BandWrite(band, layout);
        for (size_t i = 0; i < offsets.size(); ++i) write->chunks[i].offset = offsets[i];
        if (layout.alignment() == PAGE) reserve(*std::max_element(offsets.begin(), offsets.end()) + layout.chunk_bytes() + CHECKSUM_BYTES);
        return start(write, WRITES_IN_FLIGHT);
    }

    BandWrite* encode_and_write(nb::handle band, const BandLayout& layout, nb::object encode) {
        auto* write = new BandWrite(band, layout);
        write->encode = encode;
        return start(write, std::min(cores, WRITES_IN_FLIGHT));
    }

    // What lay beyond the last whole page of each direct write. The file's lock lets no write to
    // the page cache overlap a direct one, so these are saved up.
    void write_ends() {
        std::vector<End> due;
        std::unique_lock guard(lock);
        due.swap(ends);
        guard.unlock();
        int error = 0;
        {
            nb::gil_scoped_release released;
            for (End& end : due) error = error ? error : write_all(file, end.offset, {end.bytes.data(), end.bytes.size()});
        }
        if (error) raise_os_error(error);
    }

    // Chunks that have not begun fail.
    void close() {
        nb::gil_scoped_release released;
        {
            std::lock_guard guard(lock);
            closing = true;
        }
        has_work.notify_all(), has_dirty_pages.notify_all();
        for (auto& thread : threads) thread.join();
        if (writing_back.joinable()) writing_back.join();
        threads.clear();
        if (direct_file >= 0) ::close(direct_file);
        direct_file = -1;
    }

    std::atomic<int64_t> direct_bytes{0}, cached_bytes{0};

   private:
    struct End {
        int64_t offset;
        std::string bytes;
    };

    BandWrite* start(BandWrite* write, size_t most_threads) {
        std::unique_ptr<BandWrite> owner(write);
        std::unique_lock guard(lock);
        require(!closing, "the file is closed");
        const bool is_small = write->shape.bytes() < WORTH_A_THREAD, has_many_ends = ends.size() >= MOST_ENDS;
        guard.unlock();
        if (has_many_ends) write_ends();
        write->left = write->shape.chunks;
        guard.lock();
        try {
            while (!is_small && threads.size() < std::min<size_t>(most_threads, busy + queue.size() + write->shape.chunks)) threads.emplace_back([this] { serve(); });
        } catch (const std::system_error&) {  // fewer threads only take longer
        }
        if (is_small || threads.empty()) {
            guard.unlock();
            nb::gil_scoped_release released;
            for (int64_t index = 0; index < write->shape.chunks; ++index) store(*write, index);
        } else {
            for (int64_t index = 0; index < write->shape.chunks; ++index) queue.push_back({write, index}), has_work.notify_one();
        }
        return owner.release();
    }

    void serve() {
        for (std::unique_lock guard(lock);; --busy) {
            has_work.wait(guard, [&] { return closing || !queue.empty(); });
            if (queue.empty()) return;
            const auto [write, index] = queue.front();
            const bool is_cancelled = closing;
            queue.pop_front(), ++busy;
            guard.unlock();
            is_cancelled ? write->finish_chunk(ECANCELED) : store(*write, index);
            guard.lock();
        }
    }

    void store(BandWrite& write, int64_t index) {
        Stored& stored = write.chunks[index];
        if (!write.encode) return write.finish_chunk(put(write.memory.data() + index * write.shape.chunk_pitch(), write.shape.chunk_bytes(), stored));
        int error = 0;
        std::exception_ptr exception;
        try {
            nb::gil_scoped_acquire acquired;
            const nb::object encoded = write.encode(index);
            const View bytes(encoded[0]);
            stored.offset = nb::cast<int64_t>(encoded[1]);
            nb::gil_scoped_release released;
            error = put(bytes.data(), bytes.size(), stored);
        } catch (...) {
            exception = std::current_exception();
        }
        write.finish_chunk(error, std::move(exception));
    }

    int put(char* data, int64_t size, Stored& stored) {
        uint32_t checksum = vector_kernels().fletcher32(reinterpret_cast<uint8_t*>(data), size);
        stored.size = size + CHECKSUM_BYTES, stored.checksum = checksum;
        const bool is_aligned = size >= LARGE_CHUNK && (uintptr_t(data) | stored.offset) % PAGE == 0;
        if (is_aligned && may_go_direct && route.goes_direct(shared && shared->data<SharedHeader>()->hurry)) {
            // HDF5 may use the rest of the last page, so that page is never written whole.
            const int64_t whole = size / PAGE * PAGE;
            const double began = now(), sharing = ++direct_writes;
            const int error = write_all(direct_file, stored.offset, {data, size_t(whole)});
            route.note_direct((now() - began) * 2 / (sharing + direct_writes--), whole);
            if (error != EINVAL && error != EFAULT && error != EOPNOTSUPP) {
                End end{stored.offset + whole, std::string(data + whole, size - whole)};
                end.bytes.append(reinterpret_cast<char*>(&checksum), CHECKSUM_BYTES);
                std::lock_guard guard(lock);
                return ends.push_back(std::move(end)), direct_bytes += size, error;
            }
            may_go_direct = false;  // the file system refuses it after all
        }
        std::unique_lock turn(page_cache);  // or threads would spin on the file's lock
        const double began = now();
        const int error = write_all(file, stored.offset, {data, size_t(size)}, {&checksum, CHECKSUM_BYTES});
        if (is_aligned) route.note_cached(now() - began, size);
        turn.unlock();
        note_dirty(size);
        return error;
    }

    // A direct write that makes the file longer would exclude all others. Failing costs only that.
    void reserve([[maybe_unused]] int64_t end) {
#ifdef __linux__
        if (end <= reserved || !may_go_direct) return;
        nb::gil_scoped_release released;
        const int64_t first = std::max<int64_t>(reserved, lseek(file, 0, SEEK_END));
        reserved = end + std::min<int64_t>(end / 4, 64 << 20);
        if (first < reserved) fallocate(file, 0, first, reserved - first);
#endif
    }

    // One more thread has the system write the page cache out, which leaves closing little to wait for.
    // Errors are left for fsync to report.
    void note_dirty(int64_t size) {
        cached_bytes += size;
#ifdef __linux__
        std::lock_guard guard(lock);
        if ((dirty += size) < WORTH_WRITING_BACK || closing) return;
        try {
            if (!writing_back.joinable()) writing_back = std::thread([this] {
                for (std::unique_lock guard(lock);; guard.lock()) {
                    has_dirty_pages.wait(guard, [&] { return closing || dirty >= WORTH_WRITING_BACK; });
                    if (closing) return;
                    dirty = 0, guard.unlock();
                    sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
                }
            });
        } catch (const std::system_error&) {
        }
        has_dirty_pages.notify_one();
#endif
    }

    const int file;
    const size_t cores;
    int direct_file = -1;
    std::atomic<bool> may_go_direct;
    std::atomic<int> direct_writes{0};  // in flight
    WriteRoute route;
    std::optional<View> shared;
    int64_t reserved = 0;
    std::mutex page_cache;

    std::mutex lock;  // of all that follows
    std::condition_variable has_work, has_dirty_pages;
    std::deque<std::pair<BandWrite*, int64_t>> queue;
    std::vector<End> ends;
    std::vector<std::thread> threads;
    std::thread writing_back;
    size_t busy = 0;
    int64_t dirty = 0;
    bool closing = false;
};

}  // namespace

void bind_chunk_writer(nb::module_& module) {
    nb::class_<BandWrite>(module, "BandWrite").def("is_done", &BandWrite::is_done).def("result", &BandWrite::result);
    nb::class_<ChunkWriter>(module, "ChunkWriter")
        .def(nb::init<int, size_t, nb::handle>(), "file"_a, "cores"_a, "shared_memory"_a.none())
        .def_prop_ro("direct_bytes", [](ChunkWriter& self) { return self.direct_bytes.load(); })
        .def_prop_ro("cached_bytes", [](ChunkWriter& self) { return self.cached_bytes.load(); })
        .def("write", &ChunkWriter::write)
        .def("encode_and_write", &ChunkWriter::encode_and_write)
        .def("write_ends", &ChunkWriter::write_ends)
        .def("close", &ChunkWriter::close);
}
