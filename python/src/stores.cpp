#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <rollcall/store.h>

#include "bindings.h"
#include "stores.h"
#include "values.h"

namespace rollcall::python {
namespace {

using Timeout = std::optional<Duration>;

std::string to_bytes(nb::handle text) {
  if (nb::isinstance<nb::str>(text)) return to_text(text);
  if (!nb::isinstance<nb::bytes>(text)) throw nb::type_error("a store's keys and values are str or bytes");
  return {nb::borrow<nb::bytes>(text).c_str(), nb::borrow<nb::bytes>(text).size()};
}

Store::Keys to_keys(const std::vector<nb::object>& texts) {
  Store::Keys keys;
  keys.reserve(texts.size());
  for (const nb::object& text : texts) keys.push_back(to_bytes(text));
  return keys;
}

nb::bytes from_bytes(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

// Any call may wait for a server that has frozen.
template <class Work>
auto use(const PythonStore& self, const Work& work) {
  return run_interruptibly(
      [store = self.store, work](const std::stop_token& stop) { return work(*store, stop); });
}

void bind_store_calls(nb::class_<PythonStore>& type) {
  using Self = const PythonStore&;
  using Stop = const std::stop_token&;
  using Texts = const std::vector<nb::object>&;
  type.def("multi_set",
           [](Self self, Texts keys, Texts values) {
             use(self, [keys = to_keys(keys), values = to_keys(values)](Store& store, Stop) {
               store.multi_set(keys, values);
             });
           })
      .def(
          "multi_get",
          [](Self self, Texts keys, Timeout timeout) {
            nb::list values;
            for (const std::string& value : use(self, [=, keys = to_keys(keys)](Store&store, Stop stop) {
                   return store.multi_get(keys, timeout, stop);
                 }))
              values.append(from_bytes(value));
            return values;
          },
          nb::arg(), nb::arg().none())
      .def(
          "wait",
          [](Self self, Texts keys, Timeout timeout) {
            use(self,
                [=, keys = to_keys(keys)](Store& store, Stop stop) { store.wait(keys, timeout, stop); });
          },
          nb::arg(), nb::arg().none())
      .def("check",
           [](Self self, Texts keys) {
             return use(self, [keys = to_keys(keys)](Store& store, Stop) { return store.check(keys); });
           })
      .def("add",
           [](Self self, nb::handle key, std::int64_t delta) {
             return use(self, [=, key = to_bytes(key)](Store& store, Stop) { return store.add(key, delta); });
           })
      .def("compare_set",
           [](Self self, Texts texts) {
             const CompareSetResult result = use(self, [words = to_keys(texts)](Store& store, Stop) {
               return store.compare_set(words.at(0), words.at(1), words.at(2));
             });
             return nb::make_tuple(result.swapped, from_bytes(result.value));
           })
      .def("append",
           [](Self self, nb::handle key, nb::handle value) {
             use(self, [key = to_bytes(key), value = to_bytes(value)](Store& store, Stop) {
               store.append(key, value);
             });
           })
      .def("delete_keys",
           [](Self self, Texts keys) {
             return use(self, [keys = to_keys(keys)](Store& store, Stop) { return store.delete_keys(keys); });
           })
      .def("list_keys",
           [](Self self, nb::handle prefix) {
             nb::list keys;
             for (const std::string& key : use(self, [prefix = to_bytes(prefix)](Store&store, Stop) {
                    return store.list_keys(prefix);
                  }))
               keys.append(to_str(key));
             return keys;
           })
      .def("num_keys",
           [](Self self, nb::handle prefix) {
             return use(self,
                        [prefix = to_bytes(prefix)](Store& store, Stop) { return store.num_keys(prefix); });
           })
      .def("barrier",
           [](Self self, const std::string& name, int rank, int world_size, Duration timeout) {
             use(self, [=](Store& store, Stop stop) {
               store_barrier(store, name, rank, world_size, timeout, stop);
             });
           })
      .def("set_timeout", [](Self self, Duration timeout) { self.store->set_timeout(timeout); })
      .def("timeout", [](Self self) { return self.store->timeout(); })
      .def("endpoint", [](Self self) { return dynamic_cast<TcpStore&>(*self.store).endpoint(); });
}

template <class Kind, class Options>
PythonStore connect(const Options& options) {
  return {run_interruptibly([options](const std::stop_token& stop) -> std::shared_ptr<Store> {
    Options stoppable = options;
    stoppable.stop = stop;
    return std::make_shared<Kind>(stoppable);
  })};
}

}  // namespace

void bind_stores(nb::module_& module) {
  nb::class_<PythonStore> type(module, "Store");
  bind_store_calls(type);
  module.def("memory_store", [] { return PythonStore{std::make_shared<MemoryStore>()}; });
  module.def("prefix_store", [](const std::string& prefix, const PythonStore& inner) {
    return PythonStore{std::make_shared<PrefixStore>(prefix, inner.store)};
  });
  module.def(
      "tcp_store",
      [](const std::string& endpoint, bool is_master, const std::string& token,
         const std::optional<std::string>& run_id, Duration connect_timeout, Duration silence_timeout,
         bool tls) {
        TcpStoreOptions options{endpoint, is_master, token, run_id, connect_timeout, {}, silence_timeout};
        options.tls = tls;
        return connect<TcpStore>(options);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  module.def("c10d_store",
             [](const std::string& endpoint, Duration connect_timeout, Duration silence_timeout) {
               return connect<C10dStore>(C10dStoreOptions{endpoint, connect_timeout, {}, silence_timeout});
             });
  module.def("etcd_store",
             []([[maybe_unused]] const std::vector<std::string>& endpoints,
                [[maybe_unused]] const std::vector<std::string>& texts,
                [[maybe_unused]] const std::vector<Duration>& times) -> PythonStore {
#ifdef ROLLCALL_HAS_ETCD
               return connect<EtcdStore>(EtcdStoreOptions{.endpoints = endpoints,
                                                          .prefix = texts.at(0),
                                                          .ca_file = texts.at(1),
                                                          .cert_file = texts.at(2),
                                                          .key_file = texts.at(3),
                                                          .lease_ttl = times.at(0),
                                                          .connect_timeout = times.at(1),
                                                          .silence_timeout = times.at(2),
                                                          .user = texts.at(4),
                                                          .password = texts.at(5)});
#else
    throw Error(ErrorCode::unavailable, "this build of rollcall has no EtcdStore; it needs libcurl's headers");
#endif
             });
}

}  // namespace rollcall::python
