// Launches in CUDA and HIP whose groups run in clusters, or all at once.
#pragma once

#include "drivers/launch_config.h"
#include "queue/external_kernel.h"

class CooperativeLauncher {
public:
    explicit CooperativeLauncher(const nb::dict& calls)
        : cooperatively_(calls, "launch_cooperatively"), clusters_(calls, "launch_configured") {}

    int launch(Command& command, Word stream) const try {
        auto& function = static_cast<const ForeignFunction&>(*command.function);
        std::vector<void*> arguments;
        for (auto [offset, size] : function.parameters)
            arguments.push_back(reinterpret_cast<char*>(command.words.data()) + offset);
        Sizes groups = narrow(command.extent), group = narrow(command.group);
        unsigned shared_bytes = command.shared_bytes;
        if (!function.cluster[0])
            return cooperatively_(function.handle, groups[0], groups[1], groups[2], group[0],
                                  group[1], group[2], shared_bytes, stream, arguments.data());
        LaunchAttribute attributes[] = {
            {LaunchAttribute::cluster_dimension, narrow(function.cluster)},
            {LaunchAttribute::cooperative, {1}}};
        unsigned count = 1 + function.cooperative;
        LaunchConfig config{groups, group, shared_bytes, stream, attributes, count};
        return clusters_(&config, function.handle, arguments.data(), nullptr);
    } catch (const std::bad_alloc&) {
        return Exhausted;
    }

private:
    Call<Word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Word, void**>
        cooperatively_;
    ConfiguredLaunch clusters_;
};
